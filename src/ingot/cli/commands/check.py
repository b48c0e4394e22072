"""`ingot check`: compares ingot with TensorFlow, or a narrow precision with ingot's float32."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import click

from ingot.cli import output
from ingot.cli.inputs import sample_inputs, sample_options
from ingot.cli.models import Choice, as_options, model_options

if TYPE_CHECKING:
    from ingot.cli.feeding import Arguments

_MOST_LAYERS_SHOWN = 10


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

    With --precision, compare with ingot's float32 instead, and name the layers that lose most.

    Inputs are given as to `ingot run`, and any others are made up. The exit code is 1 if the
    results differ.
    """
    check = _check_with_tensorflow if choice.precision == "float32" else _check_precision
    raise SystemExit(0 if check(choice, inputs, shapes, tolerance, as_json) else 1)


def _check_with_tensorflow(
    choice: Choice, inputs: Arguments, shapes: list[str], tolerance: float | None, as_json: bool
) -> bool:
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
    return agrees


def _check_precision(
    choice: Choice, inputs: Arguments, shapes: list[str], tolerance: float | None, as_json: bool
) -> bool:
    from ingot.cli.precision import TOLERANCES, layer_errors, loss_of, shares

    with output.progress("Loading") as step:
        choice = choice.exported()
        narrow = choice.function()
        plain = dataclasses.replace(choice, precision="float32").function()
        arrays, unused = sample_inputs(plain.inputs, inputs, shapes), plain.clone()
        step("Compiling and running")
        expected = plain(**arrays)
        losses = {name: loss_of(ours, expected[name]) for name, ours in narrow(**arrays).items()}
        step("Narrowing one layer at a time")
        layers = layer_errors(unused, list(arrays.values()), narrow.session.options.precision)

    allowed = TOLERANCES[choice.precision] if tolerance is None else tolerance
    agrees = all(loss.error <= allowed for loss in losses.values())
    if as_json:
        outputs = {name: dataclasses.asdict(loss) for name, loss in losses.items()}
        output.show_json({"agrees": agrees, "outputs": outputs, "layers": layers})
        return agrees
    rows = [
        (name, f"{x.error:.2%}", "" if x.same_top_class is None else f"{x.same_top_class:.1%}")
        for name, x in losses.items()
    ]
    output.show_table(("output", "error", "same top class"), rows, "<>>")
    output.show()
    if layers:
        rows = [(f"{layers[x]:.2%}", f"{share:.0%}", x) for x, share in shares(layers).items()]
        headings = "error alone", "share", f"of {output.count(len(layers), 'narrow layer')}"
        output.show_table(headings, rows[:_MOST_LAYERS_SHOWN], ">><")
        output.show(f"To leave one as it is, add {as_options('--keep-float32', list(layers)[:1])}")
    else:
        output.show(f"No layer would gain from {choice.precision}, so all stay in float32.")
    verdict = "Every output is within" if agrees else "Some output is not within"
    output.show(f"{verdict} {100 * allowed:g}% of float32.", bold=True)
    return agrees
