"""`ingot check`: compares a model's results on ingot and on TensorFlow."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import click

from ingot.cli import output
from ingot.cli.inputs import sample_inputs, sample_options
from ingot.cli.models import Choice, model_options

if TYPE_CHECKING:
    from ingot.cli.feeding import Arguments


@click.command("check")
@model_options
@sample_options
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    help="The relative error allowed in floats. For float32 the default is 0.001.",
)
@output.json_option
def command(
    choice: Choice, inputs: Arguments, shapes: list[str], tolerance: float | None, as_json: bool
) -> None:
    """Compare with TensorFlow, and name the node where a gap starts.

    Inputs are given as to `ingot run`, and any others are made up. The exit code is 1 if the
    results differ.
    """
    from ingot.cli.blame import find_gap
    from ingot.cli.comparison import compare
    from ingot.cli.reference import Reference
    from ingot.tf.graph.survey import is_random

    with output.progress("Loading") as step:
        choice = choice.exported()
        function = choice.function()
        arrays = sample_inputs(function.inputs, inputs, shapes)
        _ = function.entry.body  # Unsupported ops are reported before the wait for TensorFlow.
        unused = function.clone()
        step("Running on TensorFlow")
        expected = Reference(choice, function).run(list(arrays.values()), function.entry.fetches)
        step("Compiling and running")
        differences = {
            name: compare(ours, theirs, tolerance)
            for (name, ours), theirs in zip(function(**arrays).items(), expected, strict=True)
        }
        agrees = all(difference.agrees for difference in differences.values())
        step("Looking for where the gap starts")
        first = None if agrees else find_gap(choice, unused, arrays, tolerance)

    if as_json:
        outputs = {name: dataclasses.asdict(each) for name, each in differences.items()}
        found: dict[str, Any] = {"agrees": agrees, "outputs": outputs, "first_difference": None}
        if first:
            found["first_difference"] = {"node": first[0].name, "op": first[0].op}
            found["first_difference"] |= dataclasses.asdict(first[1])
        output.show_json(found)
    else:
        output.show_table((), [(name, each.detail) for name, each in differences.items()])
        if agrees:
            output.show("Ingot agrees with TensorFlow.", bold=True)
        elif first:
            output.show(f"The gap starts at {first[0]}: {first[1].detail}", bold=True)
            if is_random(first[0].op):
                output.show("That op draws random numbers, so this need not be a fault.")
        else:
            output.show(
                "The results differ, but no node does when each one's result is kept.", bold=True
            )
    raise SystemExit(0 if agrees else 1)
