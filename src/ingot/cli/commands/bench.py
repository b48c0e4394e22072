"""`ingot bench`: times a model on ingot, TensorFlow and XLA."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from ingot.cli import output
from ingot.cli.inputs import sample_inputs, sample_options
from ingot.cli.models import Choice, model_options
from ingot.errors import Error

if TYPE_CHECKING:
    from ingot.cli.feeding import Arguments

_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99}


@click.command("bench")
@model_options
@sample_options
@output.seconds_option
@click.option("--alone", is_flag=True, help="Leave out TensorFlow and XLA.")
@output.json_option
def command(
    choice: Choice, inputs: Arguments, shapes: list[str], seconds: float, alone: bool, as_json: bool
) -> None:
    """Time a model, beside TensorFlow and XLA where they are installed.

    Inputs are given as to `ingot run`, and any others are made up.
    """
    from ingot.cli import reference

    with output.progress("Loading") as step:
        choice = choice.exported()
        function = choice.function()
        arrays = sample_inputs(function.inputs, inputs, shapes)
        step("Compiling")
        call, start = functools.partial(function, *arrays.values()), time.perf_counter()
        call()
        first_call = time.perf_counter() - start
        step("Timing ingot")
        times: dict[str, Any] = {"ingot": _percentiles(call, seconds)}
        peers = () if alone or not reference.is_installed() else ("TensorFlow", "XLA")
        for peer in peers:
            step(f"Timing {peer}")
            try:
                theirs = reference.timed_call(choice, function, arrays, uses_xla=peer == "XLA")
                times[peer] = _percentiles(theirs, seconds)
            except Error as error:
                times[peer] = {"error": str(error)}

    options = function.session.options
    if as_json:
        setting = {"cpu": options.target.cpu, "threads": options.threads}
        output.show_json(setting | {"first_call": first_call, "seconds": times})
        return
    _show(times)
    output.show(
        f"On {options.target.cpu} with {output.count(options.threads, 'thread')}. Ingot's first"
        f" call, which compiles or reads the cache, took {output.duration(first_call)}."
    )


def _percentiles(call: Callable[[], object], seconds: float) -> dict[str, float]:
    import numpy as np

    from ingot.cli.timing import time_calls

    durations = time_calls(call, seconds)
    found = {name: float(np.percentile(durations, rank)) for name, rank in _PERCENTILES.items()}
    return found | {"calls": len(durations)}


def _show(times: Mapping[str, Mapping[str, Any]]) -> None:
    rows = [
        (
            name,
            *(output.duration(each[percentile]) for percentile in _PERCENTILES),
            f"{each['calls']:,}",
            f"{each['p50'] / times['ingot']['p50']:.2f}×",
        )
        for name, each in times.items()
        if "error" not in each
    ]
    output.show_table(("", *_PERCENTILES, "calls", "p50 ÷ ingot's"), rows, "<>>>>>")
    for name, each in times.items():
        if "error" in each:
            output.show(f"{name} was not timed. {each['error'].splitlines()[0][:300]}")
