"""Sizes that are known only at run time: expressions over symbols, proofs, and guards."""

from ingot.hlo.sizes.guards import Condition, Guards, Undecided, equal_only_if_proved
from ingot.hlo.sizes.symbolic import (
    MOST,
    Size,
    Symbol,
    Symbolic,
    as_size,
    at_most,
    bind_symbols,
    bound_of,
    ceil_divide,
    clamped,
    exact_quotient,
    greatest,
    hint,
    is_static,
    least,
    long_division,
    presume_at_most,
    same,
    scaled,
    solve,
    split_constant,
    substitute,
    symbol,
    symbols_in,
)
