"""`ingot inspect`: describes a model, and says whether it will compile."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

import click

from ingot.cli import output
from ingot.cli.group import MISTAKE, UNSUPPORTED
from ingot.cli.inputs import shape_option
from ingot.cli.models import Choice, as_options, model_options

_MOST_SHOWN = 10
_EXIT_CODES = {"unsupported": UNSUPPORTED, "invalid": MISTAKE}


@click.command("inspect")
@model_options
@shape_option
@click.option("--all", "shows_all", is_flag=True, help="List every weight, not only the largest.")
@output.json_option
def command(choice: Choice, shapes: list[str], shows_all: bool, as_json: bool) -> None:
    """Show a model's signatures, weights and ops, and whether it will compile."""
    from ingot.cli.inspection import inspect

    with output.progress("Loading") as step:
        found = inspect(choice.exported(), shapes, step)
    if as_json:
        output.show_json(found)
    else:
        for names in _alike(found["signatures"]):
            signature = found["signatures"][names[0]]
            _show_signature(", ".join(names), signature, is_graph=not choice.is_saved_model)
        _show_weights(found["weights"], shows_all)
    statuses = [signature["status"] for signature in found["signatures"].values()]
    raise SystemExit(max((_EXIT_CODES.get(status, 0) for status in statuses), default=0))


def _alike(signatures: Mapping[str, Any]) -> Iterable[list[str]]:
    """Group those that would be shown alike. Keras exports each function under two names."""
    groups: dict[str, list[str]] = {}
    for name, signature in signatures.items():
        sides = {
            side: {key: port | {"tensor": ""} for key, port in signature[side].items()}
            for side in ("inputs", "outputs")
        }
        groups.setdefault(json.dumps(signature | sides, sort_keys=True), []).append(name)
    return groups.values()


def _show_signature(name: str, signature: Mapping[str, Any], is_graph: bool) -> None:
    inputs, outputs = signature["inputs"], signature["outputs"]
    output.show(name if is_graph else f"Signature {name}", bold=True)
    rows = [
        (role, key, port["type"], port.get("note", ""))
        for role, ports in (("  input", inputs), ("  output", outputs))
        for key, port in ports.items()
    ]
    output.show_table((), rows)
    if is_graph:
        options = as_options("--feed", list(inputs)), as_options("--fetch", list(outputs))
        output.show(f"  Suggested options: {' '.join(options).strip()}")
    ops = signature["ops"]
    output.show_wrapped(
        f"Ops: {', '.join(f'{op}×{count}' if count > 1 else op for op, count in ops.items())}"
    )
    if random := signature["random_nodes"]:
        listed = ", ".join(random[:3]) + f" and {len(random) - 3} more" * (len(random) > 3)
        output.show_wrapped(
            f"Results depend on random numbers, drawn at {listed}. If that is dropout or noise,"
            " export the model again with training=False."
        )
    output.show("  " + signature["verdict"].replace("\n", "\n  "))
    if open_sizes := signature.get("open_sizes"):
        _show_open_sizes(open_sizes)
    output.show()


def _show_open_sizes(found: Mapping[str, Any]) -> None:
    if found["failure"]:
        output.show_wrapped(f"Each new shape compiles again, because: {found['failure']}")
        return
    if found["general"]:
        output.show("  Its open sizes stay general, so new shapes share code.")
    elif found["general"] is None:
        output.show("  Its open sizes stay general in the first stage. The rest depends on data.")
    for size in found["sizes"]:
        place = f"Dimension {size['axis']} of {size['input']}"
        if size["size"] is None:
            output.show_wrapped(
                f"{place} is fixed by {size['fixed_by']}, so each new size compiles again."
            )
    if found["conditions"]:
        sizes = (x for x in found["sizes"] if x["size"] == x["name"])
        legend = ", ".join(f"{x['name']} is dimension {x['axis']} of {x['input']}" for x in sizes)
        output.show_wrapped(f"Other code is needed unless these hold, where {legend}:")
        rows = [(f"    {x['condition']}", f"for {x['node']}") for x in found["conditions"]]
        output.show_table((), rows[:_MOST_SHOWN])


def _show_weights(weights: Mapping[str, Any], shows_all: bool) -> None:
    total = output.size(sum(weight["bytes"] for weight in weights.values()))
    output.show(f"Weights: {output.count(len(weights), 'tensor')}, {total}", bold=True)
    names = list(weights)
    if not shows_all and len(names) > _MOST_SHOWN:
        names = sorted(names, key=lambda name: -weights[name]["bytes"])[:_MOST_SHOWN]
    rows = [(f"  {x}", weights[x]["type"], output.size(weights[x]["bytes"])) for x in names]
    output.show_table((), rows, "<<>")
    if len(names) < len(weights):
        output.show(f"  and {len(weights) - len(names)} smaller; --all lists them")
