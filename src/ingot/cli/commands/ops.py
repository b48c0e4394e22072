"""`ingot ops`: lists the TensorFlow ops that have a kernel."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping

import click

from ingot.cli import output
from ingot.cli.group import UNSUPPORTED

_PAGE = """\
# Supported ops

Ingot has kernels for these {count} TensorFlow ops. `ingot inspect MODEL` says whether they cover a
model, and [api.md](api.md#an-op-of-your-own) shows how to add one. `ingot ops --markdown` writes
this page.

| Family | Ops |
|---|---|"""


@click.command("ops")
@click.argument("names", metavar="[OP]...", nargs=-1)
@click.option("--markdown", is_flag=True, help="Print the manual's page of ops.")
@output.json_option
def command(names: list[str], markdown: bool, as_json: bool) -> None:
    """List the supported TensorFlow ops, or say whether the named ones are."""
    from ingot.tf.registry import kernels

    table = {op: kernel.implementation.__module__ for op, kernel in sorted(kernels().items())}
    del table["_HostIteration"]  # The translator's own.
    families = _families(table, [name for name in names if name in table] if names else table)
    missing = [name for name in names if name not in table]
    if as_json:
        supported = sorted(op for ops in families.values() for op in ops)
        output.show_json({"supported": supported, "unsupported": missing})
    elif markdown:
        output.show(_PAGE.format(count=sum(map(len, families.values()))))
        for family, ops in families.items():
            output.show(f"| {family} | {', '.join(f'`{op}`' for op in ops)} |")
    else:
        for family, ops in families.items():
            output.show(family, bold=True)
            output.show_wrapped(", ".join(ops))
        for name in missing:
            close = difflib.get_close_matches(name, table)
            hint = f"; the nearest that are: {', '.join(close)}" if close else ""
            output.show(f"{name} is not supported{hint}")
    raise SystemExit(UNSUPPORTED if missing else 0)


def _families(modules: Mapping[str, str], ops: Iterable[str]) -> dict[str, list[str]]:
    families: dict[str, list[str]] = {}
    for op in ops:
        family = modules[op].rpartition(".")[2].replace("_", " ").capitalize()
        families.setdefault(family, []).append(op)
    return dict(sorted(families.items()))
