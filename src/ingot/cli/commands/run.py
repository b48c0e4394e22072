"""`ingot run`: calls a model on files."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ingot.cli import output
from ingot.cli.inputs import BATCH_ROWS, inputs_argument
from ingot.cli.models import Choice, model_options
from ingot.errors import Error

if TYPE_CHECKING:
    import numpy as np

    from ingot.api.functions import GraphFunction
    from ingot.cli.feeding import Arguments, Call

    Arrays = Mapping[str, np.ndarray]


@click.command("run")
@model_options
@inputs_argument
@click.option(
    "--output",
    "-o",
    "destination",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the results to a .csv, .jsonl, .json, .npz or .npy file.",
)
@click.option(
    "--batch-size",
    type=click.IntRange(0),
    default=BATCH_ROWS,
    show_default=True,
    help="How many rows of a table go into each call. 0 puts them all in one.",
)
@output.json_option
def command(
    choice: Choice, inputs: Arguments, destination: Path | None, batch_size: int, as_json: bool
) -> None:
    """Compile a model and run it.

    MODEL is a SavedModel's folder, a .keras or .h5 file, a GraphDef or a MetaGraph. Each INPUT is a
    table (CSV or JSON Lines), an image, a WAV, .npy, .npz or JSON file, JSON itself, or - for
    standard input. Put NAME= before it to say which input it is.
    """
    from ingot.cli.feeding import Feeder
    from ingot.cli.files import arrays, results

    with output.progress("Loading") as step:
        function = choice.function()
        if destination:
            results.require_writable(destination, function.outputs or ())
        calls = Feeder(function.inputs, inputs).calls(batch_size or None)
        step("Compiling and running")
        batches = _run_each(function, calls, step)
        if destination and not as_json:
            types: dict[str, tuple[np.dtype, tuple[int, ...]]] = {}
            results.write(destination, (_count(batch, types) for batch in batches))
        else:
            whole = results.joined(batches)
    if as_json:
        if destination:
            results.write(destination, [whole])
        output.show_json({name: arrays.to_json(array) for name, array in whole.items()})
    elif destination:
        for name, type in types.items():
            output.show(f"{name}: {output.tensor_type(*type)}", bold=True)
    else:
        for name, array in whole.items():
            output.show(f"{name}: {output.tensor_type(array.dtype, array.shape)}", bold=True)
            output.show(arrays.to_text(array))


def _run_each(
    function: GraphFunction, calls: Iterator[Call], step: Callable[..., None]
) -> Iterator[Arrays]:
    """If there are several calls, each result has a row for each row that went in."""
    first = list(itertools.islice(calls, 2))
    is_split, done = len(first) > 1, 0
    if is_split and (first[0].rows or 1) > 1:
        output.show_note(f"the rows go through in batches of {first[0].rows:,}; see --batch-size")
    for call in itertools.chain(first, calls):
        try:
            batch = function(**call.inputs)
        except Error as error:
            raise type(error)(f"{call.place}: {error}") if is_split else error from None
        is_example = call.place and call.rows is None
        if is_example:
            batch = {name: array[None] for name, array in batch.items()}
        elif is_split:
            _require_rows(batch, call)
        yield batch
        if is_split:
            done += call.rows or 1
            step(output.count(done, "row"), call.fraction)


def _require_rows(batch: Arrays, call: Call) -> None:
    for name, array in batch.items():
        if array.shape[:1] != (call.rows,):
            raise Error(
                f"the output {name!r} is {list(array.shape)} for {call.place}, so it has no row for"
                " each of theirs; give --batch-size 0 to run the whole table in one call"
            )


def _count(batch: Arrays, types: dict[str, tuple[np.dtype, tuple[int, ...]]]) -> Arrays:
    """Add a batch's rows to the types of the results so far."""
    for name, array in batch.items():
        shape = (types[name][1][0] + len(array), *array.shape[1:]) if name in types else array.shape
        types[name] = array.dtype, shape
    return batch
