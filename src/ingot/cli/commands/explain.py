"""`ingot explain`: writes a page that shows what a model was compiled to."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ingot.cli import output
from ingot.cli.inputs import sample_inputs, sample_options
from ingot.cli.models import Choice, model_options

if TYPE_CHECKING:
    from ingot.cli.feeding import Arguments


@click.command("explain")
@model_options
@sample_options
@output.seconds_option
@click.option(
    "--output",
    "-o",
    "destination",
    type=click.Path(dir_okay=False, path_type=Path),
    default="explain.html",
    show_default=True,
    help="Where to write the page.",
)
@output.json_option
def command(
    choice: Choice,
    inputs: Arguments,
    shapes: list[str],
    seconds: float,
    destination: Path,
    as_json: bool,
) -> None:
    """Write an HTML page of the fused graph, with each kernel's time, HLO and assembly.

    Inputs are given as to `ingot run`, and any others are made up.
    """
    from ingot.cli.page.document import document
    from ingot.cli.profiling import measure

    with output.progress("Loading") as step, output.replacing(destination) as file:
        function = choice.function()
        arrays = sample_inputs(function.inputs, inputs, shapes)
        report = measure(function, list(arrays.values()), seconds, step)
        step("Writing the page")
        types = [f"{name}: {output.tensor_type(x.dtype, x.shape)}" for name, x in arrays.items()]
        file.write(document(str(choice.path), types, report).encode())
    if as_json:
        output.show_json({"page": str(destination), **report.to_json()})
    else:
        output.show(f"{report.summary}\nWrote {destination}")
