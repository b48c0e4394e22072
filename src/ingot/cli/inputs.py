"""The options that give a function's inputs, and the arrays that they come to."""

from __future__ import annotations

import codecs
import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, cast

import click

from ingot.cli import output
from ingot.cli.ports import port_named
from ingot.errors import Error

if TYPE_CHECKING:
    import numpy as np

    from ingot.cli.feeding import Arguments
    from ingot.cli.models import Choice
    from ingot.runtime.inputs import Input

BATCH_ROWS = 1024

shape_option = click.option(
    "--shape",
    "shapes",
    metavar="[NAME=]SIZES",
    multiple=True,
    help="Make up an input of this shape, as in image=1,224,224,3.",
)


_FORMATS = ("csv", "jsonl", "image", "wav", "arrays", "bytes")


def _check_encoding(_: click.Context, __: click.Parameter, name: str) -> str:
    """A byte order mark, which Excel and Notepad write, is no part of the text."""
    try:
        "".encode(name)
    except LookupError as error:
        raise click.BadParameter(str(error)) from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def inputs_argument(command: Callable[..., None]) -> Callable[..., None]:
    """Add INPUT to a command that takes a `Choice`. It gets `Arguments` as `inputs`."""

    @click.argument("inputs", metavar="[INPUT]...", nargs=-1)
    @click.option(
        "--format",
        type=click.Choice(_FORMATS),
        help="What standard input holds, and any file whose suffix does not tell.",
    )
    @click.option(
        "--encoding",
        default="utf-8",
        show_default=True,
        callback=_check_encoding,
        help="The encoding of tables.",
    )
    @click.option(
        "--pixel-range",
        type=(float, float),
        metavar="LOW HIGH",
        help="Scale an image's pixels to this range, such as 0 1. They run from 0 to 255.",
    )
    @functools.wraps(command)
    def with_arguments(choice: Choice, /, **given: Any) -> None:
        from ingot.cli.feeding import Arguments

        with ExitStack() as opened:
            options = {name: given.pop(name) for name in ("format", "encoding", "pixel_range")}
            inputs = Arguments(given.pop("inputs"), opened=opened, **options)
            command(choice.with_signatures(inputs.signatures()), inputs=inputs, **given)

    return with_arguments


def sample_options(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that makes up the inputs that it is not given."""
    return inputs_argument(shape_option(command))


def fixed_shape_options(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that compiles ahead of time."""
    shapes = click.option(
        "--shape",
        "shapes",
        metavar="[NAME=]SIZES",
        multiple=True,
        help="An input's shape, as in image=1,224,224,3. A ? leaves a size as it is.",
    )
    batch = click.option("--batch", type=int, help="Fix every unknown first dimension.")
    return shapes(batch(command))


def read_shapes(ports: Sequence[Input], arguments: Sequence[str]) -> dict[str, tuple[int, ...]]:
    shapes = read_partial_shapes(ports, arguments)
    if any(None in shape for shape in shapes.values()):
        raise Error("an input that is made up needs every size")
    return cast("dict[str, tuple[int, ...]]", shapes)


def read_partial_shapes(
    ports: Sequence[Input], arguments: Sequence[str]
) -> dict[str, tuple[int | None, ...]]:
    shapes = {}
    for argument in arguments:
        name, _, sizes = argument.rpartition("=")
        if not re.fullmatch(r"(([0-9]+|\?)([,x] ?([0-9]+|\?))*)?", sizes := sizes.strip("[]()")):
            raise Error(f"a shape is whole numbers with commas between, not {sizes!r}")
        shape = tuple(None if x == "?" else int(x) for x in re.findall(r"[0-9]+|\?", sizes))
        shapes[port_named(ports, name or None).name] = shape
    return shapes


def sample_inputs(
    ports: Sequence[Input], arguments: Arguments, shapes: Sequence[str]
) -> dict[str, np.ndarray]:
    """An array for every input, in order. Those that were not given are made up."""
    from ingot.cli.feeding import Feeder

    first, *more = itertools.islice(Feeder(ports, arguments).calls(BATCH_ROWS), 2)
    if more:
        output.show_note(f"using only {first.place}")
    given = first.inputs
    arrays = complete(ports, given, read_shapes(ports, shapes))
    if made := [f"{x} {list(arrays[x].shape)}" for x in arrays if x not in given]:
        output.show_note(f"made up {', '.join(made)}")
    return arrays


def complete(
    ports: Sequence[Input],
    given: Mapping[str, np.ndarray],
    shapes: Mapping[str, tuple[int, ...]],
    guesses: Sequence[int] = (),
) -> dict[str, np.ndarray]:
    """An open first size is taken to be the batch, which is as in the other inputs or else 1.

    Other open sizes are refused, unless there are `guesses` for the later axes.
    """
    import numpy as np

    from ingot.cli.files.arrays import make_up

    known = {**shapes, **{name: array.shape for name, array in given.items()}}
    batched = (x.name for x in ports if x.name in known and x.shape and x.shape[0] is None)
    batch = next((known[name][0] for name in batched if known[name]), 1)
    random, arrays = np.random.default_rng(0), {}
    for port in ports:
        if port.name in given or (port.default is not None and port.name not in shapes):
            arrays[port.name] = port.convert(given.get(port.name, port.default))
        else:
            shape = shapes[port.name] if port.name in shapes else _guess_shape(port, batch, guesses)
            arrays[port.name] = port.convert(make_up(random, port.numpy_dtype, shape))
    return arrays


def _guess_shape(port: Input, batch: int, guesses: Sequence[int]) -> tuple[int, ...]:
    if port.shape is None or (None in port.shape[1:] and not guesses):
        raise Error(
            f"the input {port.name!r} is {output.tensor_type(port.numpy_dtype, port.shape)};"
            " give its sizes with --shape"
        )
    guessed = itertools.chain([batch], itertools.cycle(guesses or [0]))
    return tuple(guess if size is None else size for size, guess in zip(port.shape, guessed))
