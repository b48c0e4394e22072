"""Einstein summation of one or two arrays, as at most one general dot."""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value, pick, s32
from ingot.hlo.sizes import same
from ingot.lib.indexing import strided
from ingot.lib.precision import widen

Label: TypeAlias = str | int
"""A letter, or for a dimension under an ellipsis, its negative place from the ellipsis's end."""


class _Term(NamedTuple):
    value: Value
    labels: list[Label]

    def axes(self, labels: Sequence[Label]) -> list[int]:
        return [self.labels.index(label) for label in labels]

    def without(self, labels: Sequence[Label]) -> list[Label]:
        return [label for label in self.labels if label not in labels]


def einsum(equation: str, *operands: Value) -> Value:
    """Evaluate an equation with an explicit result, such as `...ij,...jk->...ik`.

    Only dimensions under an ellipsis broadcast. A label repeated in an operand takes a diagonal,
    and one repeated in the result makes a diagonal.
    """
    sides = equation.replace(" ", "").split("->")
    subscripts = sides[0].split(",")
    if len(sides) != 2 or len(subscripts) not in (1, 2) or len(subscripts) != len(operands):
        raise Error(f"{equation!r} needs one '->', and before it {len(operands)} operands (1 or 2)")
    terms = [_label(text, operand) for text, operand in zip(subscripts, operands)]
    sizes = _sizes(terms)
    spread = sum(isinstance(label, int) for label in sizes)
    wanted = _expand(sides[1], spread)
    if spread and "..." not in sides[1]:
        raise Error(f"the result of {equation!r} needs an ellipsis for {spread} dimensions")
    if unknown := [label for label in wanted if label not in sizes]:
        raise Error(f"the result of {equation!r} has the label {unknown[0]!r}, but no operand does")

    terms = [_diagonal(_drop_stretched(term, sizes)) for term in terms]
    if len(terms) == 1:
        return _arrange(_sum_others(terms[0], wanted), wanted, sizes)
    left, right = terms
    left, right = _sum_others(left, wanted + right.labels), _sum_others(right, wanted + left.labels)
    return _arrange(_contract(left, right, wanted), wanted, sizes)


def _expand(subscript: str, spread: int) -> list[Label]:
    if not re.fullmatch(r"[^.,]*(\.\.\.)?[^.,]*", subscript):
        raise Error(f"{subscript!r} is not a list of labels with at most one ellipsis")
    before, ellipsis, after = subscript.partition("...")
    return [*before, *range(-spread if ellipsis else 0, 0), *after]


def _label(subscript: str, operand: Value) -> _Term:
    labels = _expand(subscript, operand.rank - len(subscript.replace("...", "")))
    if len(labels) != operand.rank:
        raise Error(f"the subscript {subscript!r} does not fit the rank of {operand.type}")
    return _Term(operand, labels)


def _sizes(terms: Sequence[_Term]) -> dict[Label, int]:
    sizes: dict[Label, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.value.shape):
            known = sizes.setdefault(label, size)
            if isinstance(label, int) and (same(known, 1) or same(size, 1)):
                sizes[label] = known * size
                continue
            if known != size and (isinstance(label, str) or 1 not in (known, size)):
                what = f"the label {label!r}" if isinstance(label, str) else "the ellipsis"
                types = " and ".join(str(term.value.type) for term in terms)
                raise Error(f"{what} has both the sizes {known} and {size} in {types}")
            sizes[label] = size if known != size and known == 1 else known
    return sizes


def _drop_stretched(term: _Term, sizes: dict[Label, int]) -> _Term:
    """A dimension that would broadcast is dropped, which leaves it free in the other operand."""
    pairs = zip(term.labels, term.value.shape)
    stretched = [x for x, n in pairs if not same(n, sizes[x]) and (same(n, 1) or n != sizes[x])]
    return _Term(hlo.squeeze(term.value, term.axes(stretched)), term.without(stretched))


def _diagonal(term: _Term) -> _Term:
    value, labels = term
    while repeated := [label for label in labels if labels.count(label) > 1]:
        axes = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others = hlo.other_axes(value.rank, axes)
        size = value.shape[axes[0]]
        square = hlo.transpose(value, [*others, *axes])
        value = strided(
            square.reshape([*pick(value.shape, others), size * size]), 0, size + 1, size
        )
        labels = [*(labels[axis] for axis in others), repeated[0]]
    return _Term(value, labels)


def _sum_others(term: _Term, needed: Sequence[Label]) -> _Term:
    summed = term.without(needed)
    if not summed:
        return term
    total = hlo.reduce_sum(widen(term.value), term.axes(summed))
    return _Term(total.astype(term.value.dtype), term.without(summed))


def _contract(left: _Term, right: _Term, wanted: list[Label]) -> _Term:
    shared = [label for label in left.labels if label in right.labels]
    summed = [label for label in shared if label not in wanted]
    if not summed:
        labels = list(dict.fromkeys(wanted))
        sizes = _sizes([left, right])
        return _Term(_arrange(left, labels, sizes) * _arrange(right, labels, sizes), labels)
    batch = [label for label in dict.fromkeys(wanted) if label in shared]
    # A dot's result ends with dimensions of its second operand. Where the wanted result does too,
    # it needs no transpose, or one that keeps rows whole.
    free = [label for label in wanted if label not in shared]
    if free and free[-1] in left.labels and right.without(shared):
        left, right = right, left
    contracting = left.axes(summed), right.axes(summed)
    product = hlo.dot(left.value, right.value, contracting, (left.axes(batch), right.axes(batch)))
    return _Term(product, batch + left.without(shared) + right.without(shared))


def _arrange(term: _Term, wanted: list[Label], sizes: dict[Label, int]) -> Value:
    shape = [sizes[label] for label in wanted]
    result = hlo.broadcast(term.value, shape, [wanted.index(label) for label in term.labels])
    for axis, label in enumerate(wanted):
        if (first := wanted.index(label)) != axis:
            on_diagonal = hlo.equal(hlo.iota(s32, shape, first), hlo.iota(s32, shape, axis))
            result = hlo.select(on_diagonal, result, 0)
    return result
