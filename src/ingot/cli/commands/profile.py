"""`ingot profile`: shows where a call's time goes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from ingot.cli import output
from ingot.cli.inputs import sample_inputs, sample_options
from ingot.cli.models import Choice, model_options

if TYPE_CHECKING:
    from ingot.cli.feeding import Arguments
    from ingot.cli.profiling import Layer, Report, Row


@click.command("profile")
@model_options
@sample_options
@output.seconds_option
@click.option(
    "--top", type=click.IntRange(1), default=20, show_default=True, help="How many rows to list."
)
@output.json_option
def command(
    choice: Choice, inputs: Arguments, shapes: list[str], seconds: float, top: int, as_json: bool
) -> None:
    """Time each layer, and each kernel with the TensorFlow nodes that it came from.

    Inputs are given as to `ingot run`, and any others are made up.
    """
    from ingot.cli.profiling import measure

    with output.progress("Loading") as step:
        function = choice.function()
        arrays = sample_inputs(function.inputs, inputs, shapes)
        report = measure(function, list(arrays.values()), seconds, step)
    if as_json:
        output.show_json(report.to_json())
        return
    _show_layers(report, top)
    output.show()
    _show_kernels(report, top)
    output.show(report.summary)


def _show_layers(report: Report, top: int) -> None:
    lines = [
        (x.name, output.duration(x.seconds), f"{report.share(x):.1%}", str(len(x.rows)))
        for x in report.layers[:top]
    ]
    output.show_table(("layer", "time", "share", "kernels"), lines, "<>>>")
    _show_rest(report, report.layers[top:])


def _show_kernels(report: Report, top: int) -> None:
    ranked = sorted(report.rows, key=lambda row: -row.seconds)
    lines = [
        (
            str(row.number),
            row.site.kind,
            output.duration(row.seconds),
            f"{report.share(row):.1%}",
            row.rate,
            f"{row.site.runs:,.0f}",
            " ".join(map(str, row.site.outputs[:1])),
            row.nodes,
        )
        for row in ranked[:top]
    ]
    headings = "#", "kernel", "time", "share", "rate", "runs", "result", "TensorFlow nodes"
    output.show_table(headings, lines, "><>>>>")
    _show_rest(report, ranked[top:])


def _show_rest(report: Report, rest: Sequence[Row | Layer]) -> None:
    if rest:
        output.show(f"and {len(rest)} more, with {sum(map(report.share, rest)):.1%} of the time")
