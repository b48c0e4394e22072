"""`ingot build`: compiles a model to a header and an object or a library."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import click

import ingot
from ingot.cli import output
from ingot.cli.inputs import fixed_shape_options, read_partial_shapes
from ingot.cli.models import Choice, source_options
from ingot.errors import Error

if TYPE_CHECKING:
    from ingot.api.functions import GraphFunction
    from ingot.api.models import Model


@click.command("build")
@source_options
@click.option(
    "--output",
    "-o",
    "prefix",
    required=True,
    metavar="PREFIX",
    help="Gives PREFIX.h, or names a wheel's module.",
)
@click.option(
    "--kind", type=click.Choice(["object", "static", "shared", "python"]), default="object"
)
@click.option("--name", help="What every C name starts with. By default, the end of PREFIX.")
@click.option("--signature", "-s", "signatures", multiple=True, help="Repeat it for several.")
@fixed_shape_options
@click.option("--feed-variable", "variables", multiple=True, help="One not to freeze, or 'all'.")
@click.option("--custom-call", "custom_calls", multiple=True, help="A function that it may call.")
@click.option("--target", help="As in linux-aarch64, macos-arm64, windows-x86_64 or wasm32.")
@click.option("--cpu", "cpus", multiple=True, help="A CPU to have code for, or 'native'.")
@click.option(
    "--threads", "most_threads", type=int, help="The most that a call can use: 1, or 8 in a wheel."
)
@click.option("--linker", help="The command that links a shared library.")
@click.option("--wheel-version", "version", help="By default, it is made from the contents.")
def command(
    choice: Choice,
    signatures: tuple[str, ...],
    shapes: tuple[str, ...],
    variables: tuple[str, ...],
    cpus: tuple[str, ...],
    most_threads: int | None,
    **options: Any,
) -> None:
    """Compile a model to a C header and an object or a library, or to a Python wheel."""
    with output.progress("Loading") as report:
        source, functions = _load(choice, signatures, takes_all=options["kind"] == "python")
        ports = {port.name: port for function in functions for port in function.inputs}
        built = ingot.build(
            source,
            signatures=() if choice.is_cut else signatures,
            shapes=read_partial_shapes(list(ports.values()), shapes),
            feed_variables="all" if variables == ("all",) else variables,
            cpu=cpus,
            threads=most_threads,
            report=report,
            **options,
        )
    if built.header:
        output.show(f"{built.header}: {', '.join(built.functions)}")
    size = output.size(built.library.stat().st_size)
    output.show(f"{built.library}: {size}, with code for {', '.join(built.cpus)}")


def _load(
    choice: Choice, signatures: tuple[str, ...], takes_all: bool
) -> tuple[Model | GraphFunction, list[GraphFunction]]:
    """What to build, and its functions."""
    if signatures and not choice.is_saved_model:
        raise Error(f"{choice.path} is not a SavedModel, so it has no signatures")
    if (signatures or (takes_all and choice.is_saved_model)) and not choice.is_cut:
        model = ingot.load(choice.path, choice.tags or None, cache_dir="", **choice.settings)
        return model, [model.signatures[name] for name in signatures or model.signatures]
    if len(signatures) > 1:
        raise Error("--feed and --fetch cut one signature, so name only one")
    function = dataclasses.replace(choice, signature=next(iter(signatures), None)).function()
    return function, [function]
