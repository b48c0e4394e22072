"""Symbolic sizes: polynomials in normal form, over symbols, floor divisions, minima and maxima.

A `Symbolic` stands wherever an integer does. A question about it, such as `n > 1` or `int(n)`, is
proved or else becomes a guard, so code that takes it for an integer stays right. Code that must
not specialise asks `at_most` and `same`, which only prove, or `hint`, which only estimates.
"""

from __future__ import annotations

import functools
import math
import operator
import os
import threading
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

import numpy as np

from ingot.errors import Error
from ingot.hlo.sizes.guards import current_example, current_guards, guards_equality
from ingot.lazy import cached_property

Size: TypeAlias = int
"""An integer or a `Symbolic`. To the type checker the second is a kind of the first."""

MOST = 1 << 30
"""The most that a symbol can be unless it says otherwise, so that its indices fit in s32."""

_SAMPLE_COUNT = 6
_REMEMBERED = 1 << 14

_NO_SYMBOLS: frozenset[Symbol] = frozenset()
_TEXT = operator.attrgetter("text")

_Result = TypeVar("_Result")

if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object


_atoms: weakref.WeakValueDictionary[tuple[object, ...], Any] = weakref.WeakValueDictionary()
_adding_an_atom = threading.RLock()
os.register_at_fork(
    before=_adding_an_atom.acquire,
    after_in_parent=_adding_an_atom.release,
    after_in_child=_adding_an_atom.release,
)


class Atom:
    """A factor that is not a sum or a product. It lies in [low, high], and `hint` is typical.

    Equal atoms are one object, since every sum of sizes hashes all of theirs.
    """

    def __new__(cls, *arguments: Any) -> Self:
        key = (cls, *map(_identity, arguments))
        with _adding_an_atom:
            if (atom := _atoms.get(key)) is None:
                atom = super().__new__(cls)
                atom._define(*arguments)
                _atoms[key] = atom
        return atom

    def _define(self, *arguments: Any) -> None:
        raise NotImplementedError

    def _describe(self, text: str, operands: tuple[Size, ...], *numbers: int) -> None:
        self.text, self.operands = text, operands
        self.low, self.hint, self.high = numbers
        self.depth: int = 1 + max((x.depth for x in operands if isinstance(x, Symbolic)), default=0)

    def __repr__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.operands

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_in(self.operands)

    @cached_property
    def samples(self) -> tuple[int, ...]:
        """Its values at a few points. A counterexample spares the search for a proof."""
        return tuple(map(self.at_point, *map(_samples, self.operands)))

    def at_point(self, *operands: int) -> int:
        raise NotImplementedError

    @staticmethod
    def apply(*operands: Size) -> Size:
        raise NotImplementedError


class Symbol(Atom):
    """A size that an argument gives, or that an op defines. `bound` may be in other symbols."""

    def _define(self, name: str, low: int, hint: int, bound: Size) -> None:
        self.name, self.bound = name, bound
        self._describe(name, (bound,), low, hint, _high(bound))

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbol, (self.name, self.low, self.hint, self.bound)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset([self])

    @cached_property
    def samples(self) -> tuple[int, ...]:
        mixed = zlib.crc32(self.name.encode())
        steps = 0, 1, mixed % 4, mixed % 61, mixed % 1021, MOST * (mixed >> 8 & 1)
        return tuple(min(self.low + n, most) for n, most in zip(steps, _samples(self.bound)))

    @cached_property
    def size(self) -> Symbolic:
        return Symbolic({(self,): 1})


class Quotient(Atom):
    """Rounded down. The divisor is positive."""

    @staticmethod
    def apply(*operands: Size) -> Size:
        return operands[0] // operands[1]

    def at_point(self, *operands: int) -> int:
        return operands[0] // max(operands[1], 1)

    def _define(self, dividend: Size, divisor: Size) -> None:
        divisors = max(_low(divisor), 1), max(_high(divisor), 1)
        low, high = (
            choose(end(dividend) // n for n in divisors)
            for choose, end in ((min, _low), (max, _high))
        )
        text = f"floordiv({dividend},{divisor})"
        typical = _middle(dividend) // max(_middle(divisor), 1)
        self._describe(text, (dividend, divisor), low, typical, high)


class Extreme(Atom):
    choose: Callable[..., int]

    def _define(self, *operands: Size) -> None:
        text = f"{self.choose.__name__}({','.join(map(str, operands))})"
        numbers = (self.choose(map(part, operands)) for part in (_low, _middle, _high))
        self._describe(text, operands, *numbers)

    def at_point(self, *operands: int) -> int:
        return self.choose(operands)


class Minimum(Extreme):
    choose = staticmethod(min)

    @staticmethod
    def apply(*operands: Size) -> Size:
        return least(*operands)


class Maximum(Extreme):
    choose = staticmethod(max)

    @staticmethod
    def apply(*operands: Size) -> Size:
        return greatest(*operands)


Monomial: TypeAlias = tuple[Atom, ...]
"""A product of atoms, in the order of their texts."""
Terms: TypeAlias = dict[Monomial, int]


class _Key(frozenset[tuple[Monomial, int]]):
    """A size as the key of a cache, where comparing must never record a guard."""

    __slots__ = ("size",)
    size: Symbolic


def _remembered(function: Callable[[Size, Size], _Result]) -> Callable[[Size, Size], _Result]:
    """For a function that records no guard. A program does the same few sums over and over."""

    @functools.lru_cache(_REMEMBERED, typed=True)
    def on_keys(*keys: Any) -> _Result:
        return function(*[key.size if type(key) is _Key else key for key in keys])

    @functools.wraps(function)
    def on_sizes(a: Size, b: Size) -> _Result:
        return on_keys(a.key if type(a) is Symbolic else a, b.key if type(b) is Symbolic else b)

    return on_sizes


@_remembered
def _sum(a: Size, b: Size) -> Size:
    terms = dict(_terms(a))
    for monomial, factor in _terms(b).items():
        if total := terms.get(monomial, 0) + factor:
            terms[monomial] = total
        else:
            del terms[monomial]
    return Symbolic(terms) if any(terms) else terms.get((), 0)


@_remembered
def _difference(a: Size, b: Size) -> Size:
    return _sum(a, _product(b, -1))


@_remembered
def _product(a: Size, b: Size) -> Size:
    terms: Terms = {}
    for left, m in _terms(a).items():
        for right, n in _terms(b).items():
            monomial = tuple(sorted(left + right, key=_TEXT)) if left and right else left or right
            terms[monomial] = terms.get(monomial, 0) + m * n
    return _of(terms)


def _arithmetic(exact: Callable[[Size, Size], Any], plain: Callable[[Any, Any], Any]) -> Any:
    """An operator and its reflection. Beside a float or an array, a size needs its value."""

    def mixed(self: Symbolic, other: Any, step: int) -> Any:
        if isinstance(other, int | np.integer):
            return exact(*(self, int(other))[::step])
        if isinstance(other, float | np.ndarray | np.floating):
            return plain(*(int(self), other)[::step])
        return NotImplemented

    def forward(self: Symbolic, other: Any) -> Any:
        is_size = type(other) is int or type(other) is Symbolic
        return exact(self, other) if is_size else mixed(self, other, 1)

    def reflected(self: Symbolic, other: Any) -> Any:
        is_size = type(other) is int or type(other) is Symbolic
        return exact(other, self) if is_size else mixed(self, other, -1)

    return forward, reflected


class Symbolic(_Integer):
    """A sum of multiples of monomials, at least one of which holds an atom."""

    __array_ufunc__ = None  # Makes NumPy's integers defer to the reflected operators.

    def __init__(self, terms: Terms) -> None:
        self.terms, self.key = terms, _Key(terms.items())
        self.key.size, self._hash = self, hash(self.key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbolic, (self.terms,)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def atoms(self) -> frozenset[Atom]:
        return frozenset(atom for monomial in self.terms for atom in monomial)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(atom.symbols for atom in self.atoms))

    @cached_property
    def depth(self) -> int:
        return max(atom.depth for atom in self.atoms)

    @property
    def symbol(self) -> Symbol | None:
        """The symbol that it is, if it is just that."""
        match list(self.terms.items()):
            case [((Symbol() as symbol,), 1)]:
                return symbol
        return None

    @cached_property
    def hint(self) -> int:
        return sum(n * math.prod(x.hint for x in monomial) for monomial, n in self.terms.items())

    @cached_property
    def range(self) -> tuple[int, int]:
        """By interval arithmetic, which takes each atom to vary by itself."""
        low = high = 0
        for monomial, factor in self.terms.items():
            ends = [factor, factor]
            for atom in monomial:
                corners = [end * other for end in ends for other in (atom.low, atom.high)]
                ends = [min(corners), max(corners)]
            low, high = low + ends[0], high + ends[1]
        return low, high

    def evaluate(self, values: Mapping[Symbol, Size]) -> Size:
        """With values in place of some of its symbols."""

        return _evaluated(self, dict(values.items()))

    @cached_property
    def _text(self) -> str:
        def term(monomial: Monomial, factor: int) -> str:
            number = [abs(factor)] if abs(factor) != 1 or not monomial else []
            return "-+"[factor > 0] + "*".join(map(str, [*number, *monomial]))

        return "".join(term(x, self.terms[x]) for x in _in_order(self.terms)).removeprefix("+")

    def __repr__(self) -> str:
        return self._text

    def __format__(self, specification: str) -> str:
        return self._text

    __add__, __radd__ = _arithmetic(_sum, operator.add)
    __sub__, __rsub__ = _arithmetic(_difference, operator.sub)
    __mul__, __rmul__ = _arithmetic(_product, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(lambda a, b: _quotient(a, b), operator.floordiv)
    __mod__, __rmod__ = _arithmetic(lambda a, b: a - a // b * b, operator.mod)
    __divmod__, __rdivmod__ = _arithmetic(lambda a, b: (a // b, a % b), divmod)
    __truediv__, __rtruediv__ = _arithmetic(lambda a, b: int(a) / int(b), operator.truediv)
    __pow__, __rpow__ = _arithmetic(lambda a, b: int(a) ** int(b), operator.pow)
    __and__, __rand__ = _arithmetic(lambda a, b: int(a) & int(b), operator.and_)
    __lshift__, __rlshift__ = _arithmetic(lambda a, b: a * (1 << int(b)), operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(lambda a, b: a // (1 << int(b)), operator.rshift)

    def __neg__(self) -> Size:
        return _product(self, -1)

    def __abs__(self) -> Size:
        return greatest(self, -self)

    __ge__ = _arithmetic(lambda a, b: _is_nonnegative(a - b), operator.ge)[0]
    __gt__ = _arithmetic(lambda a, b: _is_nonnegative(a - b - 1), operator.gt)[0]
    __le__ = _arithmetic(lambda a, b: _is_nonnegative(b - a), operator.le)[0]
    __lt__ = _arithmetic(lambda a, b: _is_nonnegative(b - a - 1), operator.lt)[0]
    _equals = _arithmetic(lambda a, b: _is_zero(a - b), operator.eq)[0]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Symbolic) and self.key == other.key:
            return True
        result: bool = self._equals(other)
        return result

    def __bool__(self) -> bool:
        return not _is_zero(self)

    def __index__(self) -> int:
        """Fix it at its value in the example."""
        guards = current_guards(self)
        value = guards.value(self)
        guards.assume(_reduced(self - value), "==")
        return value

    __int__ = __index__

    def __float__(self) -> float:
        return float(int(self))

    def bit_length(self) -> int:
        return int(self).bit_length()


def symbol(name: str, least: int = 1, most: Size = MOST, typical: int = 64) -> Symbolic:
    """A new size. `typical` only guides the choice among ways of computing the same thing."""
    if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
        raise Error(f"a symbol's name must be an identifier, not {name!r}")
    if not 0 <= least <= _middle(most):
        raise Error(f"the symbol {name} cannot lie between {least} and {most}")
    return Symbol(name, least, min(max(typical, least), _middle(most)), most).size


def is_static(*sizes: Size) -> bool:
    return Symbolic not in map(type, sizes)


def as_size(size: Any) -> Size:
    """Turn any integer into one of Python's own, which cannot overflow."""
    return size if isinstance(size, Symbolic) else operator.index(size)


def symbols_in(sizes: Iterable[Size]) -> frozenset[Symbol]:
    found = _NO_SYMBOLS  # Every op keeps its result, so a set is made only if it is a new one.
    for size in sizes:
        if isinstance(size, Symbolic) and not size.symbols <= found:
            found = found | size.symbols if found else size.symbols
    return found


def bind_symbols(shapes: Iterable[tuple[Iterable[Size], Iterable[int]]]) -> dict[Symbol, int]:
    """The values that arrays give to symbols, from pairs of a stated and an actual shape."""
    return {
        size.symbol: value
        for stated, actual in shapes
        for size, value in zip(stated, actual)
        if isinstance(size, Symbolic) and size.symbol
    }


def hint(size: Size) -> int:
    """A typical value, which for a size that varies is not 0 or 1. It serves only estimates."""
    if not isinstance(size, Symbolic):
        return size
    return size.hint if abs(size.hint) > 2 else 2


def scaled(amount: float, size: Size) -> Size:
    """An estimate that is `amount` when `size` is typical, and that grows in step with it."""
    if not isinstance(size, Symbolic):
        return int(amount)
    each = amount / hint(size)
    return size * round(each) if each >= 16 else size * max(round(each * 256), 1) // 256


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    return size.evaluate(values) if isinstance(size, Symbolic) else size


def same(a: Size, b: Size) -> bool:
    """Whether `a == b` for all values of the symbols, as far as the normal form shows."""
    return a is b or _identity(a) == _identity(b)


def same_sizes(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return a is b or (len(a) == len(b) and all(map(same, a, b)))


def at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b` is proved for all values of the symbols."""
    return _at_most(a, b) if type(a) is Symbolic or type(b) is Symbolic else b - a >= 0


def clamped(size: Size, low: Size, high: Size) -> Size:
    """`size` within [low, high]. If the example needs no clamping, a guard keeps it simple."""
    size = size if presume_at_most(low, size) else greatest(size, low)
    return size if presume_at_most(size, high) else least(size, high)


def presume_at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b`, by proof or under a guard. An answer of no promises nothing."""
    gap = b - a
    if at_most(0, gap) or not isinstance(gap, Symbolic):
        return at_most(0, gap)
    example = current_example()
    gap = bound_of(gap, frozenset(example), is_upper=False)  # For the sizes that depend on data.
    return substitute(gap, example) >= 0 and gap >= 0


def solve(size: Size, symbol: Symbol) -> Size | None:
    """What `symbol` is where `size` is zero, if it occurs only as a term by itself."""
    factor = _terms(size).get((symbol,), 0)
    rest = size - factor * symbol.size
    return -factor * rest if abs(factor) == 1 and symbol not in symbols_in([rest]) else None


def split_constant(size: Size) -> tuple[Size, int]:
    """The part that varies, and the integer that is added to it."""
    number = _terms(size).get((), 0)
    return size - number, number


def ceil_divide(dividend: Size, divisor: Size) -> Size:
    return (dividend + divisor - 1) // divisor


def least(*sizes: Size) -> Size:
    """`min`, with no guard."""
    return _extreme(Minimum, sizes, at_most)


def greatest(*sizes: Size) -> Size:
    """`max`, with no guard."""
    return _extreme(Maximum, sizes, lambda a, b: at_most(b, a))


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """What gives `dividend` when it is multiplied by `divisor`, if a polynomial does."""
    if not isinstance(dividend, Symbolic) and not isinstance(divisor, Symbolic):
        return None if not divisor or dividend % divisor else dividend // divisor
    quotient, remainder = long_division(dividend, divisor)
    return quotient if same(remainder, 0) and not same(divisor, 0) else None


@_remembered
def long_division(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """A quotient, and a remainder with no term that the divisor's leading term divides."""
    by, quotient, remainder = _terms(divisor), 0, 0
    if not by:
        return 0, dividend
    leading = _in_order(by)[0]
    while rest := _terms(dividend):
        largest = _in_order(rest)[0]
        left = Counter(largest)
        left.subtract(leading)
        if min(left.values(), default=0) < 0 or rest[largest] % by[leading]:
            term = _of({largest: rest[largest]})
            remainder, dividend = remainder + term, dividend - term
        else:
            step = _of({tuple(left.elements()): rest[largest] // by[leading]})
            quotient, dividend = quotient + step, dividend - step * divisor
    return quotient, remainder


def bound_of(size: Size, known: frozenset[Symbol], is_upper: bool = True) -> Size:
    """The most, or the least, that `size` can be, in terms of the `known` symbols alone."""
    if not isinstance(size, Symbolic) or size.symbols <= known:
        return size
    atom = max((x for x in size.atoms if not x.symbols <= known), key=lambda x: (x.depth, x.text))
    factor, rest = _factored(size, atom)

    def end(is_top: bool) -> Size:
        if isinstance(atom, Symbol):
            return bound_of(atom.bound, known) if is_top else atom.low
        if isinstance(atom, Quotient) and isinstance(atom.operands[1], Symbolic):
            dividend = bound_of(atom.operands[0], known, is_top)
            return greatest(dividend, 0) if is_top else least(dividend, 0)
        return atom.apply(*(bound_of(x, known, is_top) for x in atom.operands))

    ends = [is_upper] if at_most(0, factor) else [not is_upper] if at_most(factor, 0) else [0, 1]
    options = (bound_of(factor * end(bool(x)) + rest, known, is_upper) for x in ends)
    return (greatest if is_upper else least)(*options)


# The normal form


def _evaluated(size: Size, known: dict[Atom, Size]) -> Size:
    if not isinstance(size, Symbolic):
        return size
    for atom in size.atoms - known.keys():
        is_symbol = isinstance(atom, Symbol)
        operands = (_evaluated(x, known) for x in atom.operands)
        known[atom] = Symbolic({(atom,): 1}) if is_symbol else atom.apply(*operands)
    return sum(n * math.prod([known[x] for x in monomial]) for monomial, n in size.terms.items())


def _identity(size: Size) -> object:
    return size.key if isinstance(size, Symbolic) else size


def _low(size: Size) -> int:
    return size.range[0] if isinstance(size, Symbolic) else size


def _middle(size: Size) -> int:
    return size.hint if isinstance(size, Symbolic) else size


def _high(size: Size) -> int:
    return size.range[1] if isinstance(size, Symbolic) else size


def _samples(size: Size) -> list[int]:
    totals = [0] * _SAMPLE_COUNT
    for monomial, factor in _terms(size).items():
        products = map(math.prod, zip([factor] * _SAMPLE_COUNT, *(x.samples for x in monomial)))
        totals = [*map(operator.add, totals, products)]
    return totals


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Symbolic) else {(): size} if size else {}


def _of(terms: Terms) -> Size:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Symbolic(terms) if any(terms) else terms.get((), 0)


def _in_order(terms: Terms) -> list[Monomial]:
    """Graded lexicographic order, from the leading monomial down."""
    return sorted(terms, key=lambda monomial: (-len(monomial), [x.text for x in monomial]))


def _quotient(dividend: Size, divisor: Size) -> Size:
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if not divisor > 0:
        if divisor == 0:
            raise ZeroDivisionError("integer division by zero")
        return -dividend // -divisor
    if isinstance(divisor, Symbolic):
        is_smaller = at_most(0, dividend) and at_most(dividend + 1, divisor)
        return 0 if is_smaller else _of({(Quotient(dividend, divisor),): 1})
    return _quotient_by_number(dividend, divisor)


@_remembered
def _quotient_by_number(dividend: Size, divisor: int) -> Size:
    terms = _terms(dividend)
    whole = {x: n // divisor for x, n in terms.items() if not x or n % divisor == 0}
    rest = dividend - _of(whole) * divisor
    return _of(whole) + _reduced_quotient(rest, divisor)


def _reduced_quotient(rest: Size, divisor: int) -> Size:
    """`rest // divisor`, where no term of `rest` is a multiple of the divisor."""
    if _low(rest) // divisor == _high(rest) // divisor:
        return _low(rest) // divisor
    terms = _terms(rest)
    common = math.gcd(divisor, *(n for monomial, n in terms.items() if monomial))
    if common > 1:
        return _of({monomial: n // common for monomial, n in terms.items()}) // (divisor // common)
    for monomial, factor in terms.items():
        match monomial, factor:
            case (Quotient(operands=(inner, by)),), 1 if not isinstance(by, Symbolic):
                return (inner + (rest - _of({monomial: 1})) * by) // (by * divisor)
    if terms[_in_order(terms)[0]] < 0:
        return -((divisor - 1 - rest) // divisor)
    return _of({(Quotient(rest, divisor),): 1})


def _extreme(
    kind: type[Extreme], sizes: Sequence[Size], wins: Callable[[Size, Size], bool]
) -> Size:
    def opened(size: Size) -> Iterable[Size]:
        match list(_terms(size).items()):
            case [((Extreme() as inner,), 1)] if isinstance(inner, kind):
                return inner.operands
        return [size]

    if Symbolic not in map(type, sizes):
        return kind.choose(sizes)
    kept: list[Size] = []
    for size in (x for given in sizes for x in opened(given)):
        if not any(wins(other, size) for other in kept):
            kept = [*(other for other in kept if not wins(size, other)), size]
    return kept[0] if len(kept) == 1 else _of({(kind(*sorted(kept, key=str)),): 1})


def _reduced(size: Size) -> Symbolic:
    """The simplest size that is zero just where this one is."""
    terms = _terms(size)
    common = math.gcd(*terms.values()) * (1 if terms[_in_order(terms)[0]] > 0 else -1)
    return Symbolic({monomial: n // common for monomial, n in terms.items()})


def _factored(size: Symbolic, atom: Atom) -> tuple[Size, Size]:
    """`factor` and `rest` such that the size is `factor * atom + rest`."""
    factor = {
        monomial[: (at := monomial.index(atom))] + monomial[at + 1 :]: n
        for monomial, n in size.terms.items()
        if atom in monomial
    }
    return _of(factor), _of({x: n for x, n in size.terms.items() if atom not in x})


# Proofs and questions


@_remembered
def _at_most(a: Size, b: Size) -> bool:
    gap = b - a
    return _is_proved(gap.key) if isinstance(gap, Symbolic) else gap >= 0


@functools.lru_cache(_REMEMBERED)
def _is_proved(key: _Key) -> bool:
    """Whether a size is never negative. Each step puts an estimate in place of one atom."""
    size = key.size
    if size.range[0] >= 0 or size.hint < 0 or min(_samples(size)) < 0:
        return size.range[0] >= 0
    atom = max(size.atoms, key=lambda x: (_splits_exactly(size, x), x.depth, x.text))
    factor, rest = _factored(size, atom)
    rises = at_most(0, factor)
    if not rises and not at_most(factor, 0):
        return False
    if isinstance(atom, Extreme):
        is_worst_case = isinstance(atom, Minimum) == rises
        return (all if is_worst_case else any)(at_most(0, factor * x + rest) for x in atom.operands)
    return any(at_most(0, estimate) for estimate in _estimates(atom, factor, rest, rises))


def _splits_exactly(size: Symbolic, atom: Atom) -> bool:
    """Whether it is an extreme whose operands must all pass, so that trying each loses nothing."""
    if not isinstance(atom, Minimum if size.terms.get((atom,), 0) > 0 else Maximum):
        return False
    rest = {monomial: n for monomial, n in size.terms.items() if monomial != (atom,)}
    return not _contains(_of(rest), atom)


def _contains(size: Size, atom: Atom) -> bool:
    atoms = size.atoms if isinstance(size, Symbolic) else ()
    inner = (x for outer in atoms if not isinstance(outer, Symbol) for x in outer.operands)
    return atom in atoms or any(_contains(x, atom) for x in inner)


def _estimates(atom: Atom, factor: Size, rest: Size, rises: bool) -> Iterator[Size]:
    """Sizes that are negative wherever `factor * atom + rest` is."""
    if isinstance(atom, Symbol):
        yield factor * (atom.low if rises else atom.bound) + rest
        return
    dividend, divisor = atom.operands
    yield factor * (atom.low if rises else atom.high) + rest
    # Both sides are multiplied by the divisor. An integer above -1 is not negative.
    yield factor * (dividend - (divisor - 1) * rises) + rest * divisor + divisor - 1


def _is_nonnegative(size: Size) -> bool:
    if not isinstance(size, Symbolic):
        return size >= 0
    if (is_proved := at_most(0, size)) or at_most(size, -1):
        return is_proved
    guards = current_guards(size)
    if not size.symbols <= guards.example.keys():
        for answer, gap in (True, size), (False, -1 - size):
            if presume_at_most(0, gap):
                return answer
    answer = guards.value(size) >= 0
    terms = _terms(size if answer else -1 - size)
    common = math.gcd(*(n for monomial, n in terms.items() if monomial))
    guards.assume(Symbolic({monomial: n // common for monomial, n in terms.items()}), ">=")
    return answer


def _is_zero(size: Size) -> bool:
    if not isinstance(size, Symbolic):
        return size == 0
    if not guards_equality.get() or at_most(1, size) or at_most(size, -1):
        return False
    guards = current_guards(size)
    if guards.before_equality:
        guards.before_equality(size)
    if len(size.terms) == 1 + (() in size.terms) and (at_most(0, size) or at_most(size, 0)):
        return _is_nonnegative(-size if at_most(0, size) else size)
    answer = guards.value(size) == 0
    guards.assume(_reduced(size), "==" if answer else "!=")
    return answer
