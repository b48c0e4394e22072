"""The two ops between sizes and values. XLA has no symbols, so it has neither."""

from __future__ import annotations

import numpy as np

from ingot.hlo.interpreter import set_size, value_of_size
from ingot.hlo.sizes import Size, Symbol, Symbolic
from ingot.hlo.types import ArrayType, DType, Type, s64
from ingot.hlo.value import Value, require


class SizeValue(Value):
    """A size as an integer scalar."""

    name = "size"

    expression: Size
    result_dtype: DType

    def infer(self) -> Type:
        require(self.result_dtype.is_integer, "a size is an integer")
        return ArrayType(self.result_dtype)

    def evaluate(self) -> np.ndarray:
        return np.asarray(self.expression).astype(self.result_dtype.numpy)


class DefineSize(Value):
    """Gives a symbol the value of `count`, clamped to the symbol's range, and is that value.

    It is an effect, and so comes before the later effects and the root of its computation. Those
    may use the symbol, but only the results of a whole program may have it in their shapes.
    """

    name, has_effect, passes_on_sizes = "define-size", True, True

    count: Value
    expression: Size

    @property
    def defines(self) -> Symbol:
        assert isinstance(self.expression, Symbolic) and self.expression.symbol
        return self.expression.symbol

    def infer(self) -> Type:
        require(self.count.dtype.is_signed and not self.count.rank, "it needs a signed scalar")
        is_symbol = isinstance(self.expression, Symbolic) and self.expression.symbol
        require(is_symbol, f"{self.expression} is not a symbol")
        return ArrayType(s64)

    def evaluate(self, count: np.ndarray) -> int:
        symbol = self.defines
        set_size(symbol, min(max(int(count), symbol.low), value_of_size(symbol.bound)))
        return value_of_size(self.expression)
