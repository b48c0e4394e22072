"""Translates a choice among functions: to a conditional, or else to the branch that is taken."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value, ops
from ingot.hlo.builder import close_over
from ingot.hlo.value import serial_numbers
from ingot.tf.graph import forms
from ingot.tf.graph.builder import Unstructured
from ingot.tf.graph.translator import Translator
from ingot.tf.values import EdgeValue, Function


def choose(
    translator: Translator,
    selector: Value,
    branches: Sequence[Function],
    inputs: Sequence[EdgeValue],
) -> list[EdgeValue]:
    """A true `selector` takes the first of two branches, and an index out of range the last."""
    known = translator.folder.fold(selector)
    if known is None:
        # A branch may be wrong for these shapes and never be taken, so its errors do not count yet.
        try:
            with translator.undone_on_failure():
                return _conditional(translator, selector, branches, inputs)
        except (Unstructured, Error) as failure:
            if translator.runner is None and isinstance(failure, Error):
                raise
        known = translator.constant(selector)
    index = int(~known if known.dtype == np.bool_ else known)
    return translator.call(branches[index if 0 <= index < len(branches) else -1], inputs)


def _conditional(
    translator: Translator,
    selector: Value,
    branches: Sequence[Function],
    inputs: Sequence[EdgeValue],
) -> list[EdgeValue]:
    builder, before = translator.builder, dict(translator.contents)
    outcomes, changes = [], []

    def run(branch: Function) -> tuple[()]:
        outcomes.append(translator.call(branch, inputs))
        return ()

    traces, start = [], next(serial_numbers)
    for branch in branches:
        traces.append(builder.trace(lambda branch=branch: run(branch), ()))
        changes.append(translator.take_changes(before))
    if len({len(results) for results in outcomes}) != 1:
        raise Error("the branches return different numbers of results")

    count = len(outcomes[0])
    cells = list(dict.fromkeys(cell for changed in changes for cell in changed))
    for results, changed in zip(outcomes, changes):
        results += [changed[cell] if cell in changed else cell.get() for cell in cells]
    crossing = forms.Crossing(lambda size: builder.bound_in_scope(size, start))
    shared = [forms.common(column, crossing) for column in zip(*outcomes)]
    for trace, results in zip(traces, outcomes):
        leaves = [form.leaves(value, builder) for form, value in zip(shared, results)]
        trace.root = hlo.make_tuple(leaf for group in leaves for leaf in group)

    carried = iter(builder.keep(ops.Conditional(selector, *close_over("branch", *traces))))
    merged = [form.rebuild(carried, builder) for form in shared]
    translator.fill_cells(cells, merged[count:])
    return merged[:count]
