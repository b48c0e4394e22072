"""Lowers a sum of products to a reduction of broadcasts, with operands laid out for the tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from ingot import hlo
from ingot.codegen.ops import WideningProduct
from ingot.cpu.lowering.factor import Factor, Label
from ingot.cpu.lowering.reduction import best_divisor
from ingot.cpu.target import Target
from ingot.hlo import DType, Value, ops
from ingot.hlo.sizes import at_most, ceil_divide, hint, is_static
from ingot.passes.invariance import Stored

Product = Callable[[Value, Value], Value]
_MOST_SLICES = 8
_LARGEST_CACHED = 512 << 10


def working_dtype(dtype: DType) -> DType:
    """Halves are summed in float32."""
    return hlo.f32 if dtype.is_float and dtype.bits < 32 else dtype


def before_widening(x: Value) -> Value:
    """What `x` was converted from, if the conversion lost nothing."""
    if isinstance(x, ops.Convert) and x.operand.dtype.bits <= 16 < x.dtype.bits:
        source = x.operand.dtype
        if x.dtype.is_float or (source.is_integer and x.dtype.is_signed):
            return x.operand
    return x


def contract(
    lhs: Factor,
    rhs: Factor,
    parallel: Sequence[Label],
    dtype: DType,
    target: Target,
    product: Product = ops.Multiply,
) -> Value:
    """Sum over the labels that are not `parallel`, nested in the order that `rhs` has them."""
    sizes = dict(zip(lhs.labels + rhs.labels, lhs.value.shape + rhs.value.shape))
    long = [label for label in parallel if sizes[label] != 1]
    result = _Contraction(lhs.squeezed(), rhs.squeezed(), long, dtype, target, product).lower()
    return result.reshape([sizes[label] for label in parallel])


class _Contraction:
    """`columns` gives vectors, along its own last parallel label. `rows` is splatted."""

    def __init__(
        self,
        lhs: Factor,
        rhs: Factor,
        parallel: Sequence[Label],
        dtype: DType,
        target: Target,
        product: Product,
    ) -> None:
        self.parallel, self.dtype, self.product = list(parallel), dtype, product
        self.contracted = [label for label in rhs.labels if label not in parallel]
        own = [label for label in parallel if (label in lhs.labels) != (label in rhs.labels)]
        self.is_swapped = bool(own) and own[-1] in lhs.labels
        self.rows, self.columns = (rhs, lhs) if self.is_swapped else (lhs, rhs)
        self.row_labels = [label for label in own if label in self.rows.labels]
        self.column_labels = [label for label in own if label in self.columns.labels]
        self.height = self.rows.typical_size(self.row_labels)
        self.width = self.columns.typical_size(self.column_labels)
        self.depth = rhs.typical_size(self.contracted)
        weight_bytes = sum(hint(x.value.array_type.nbytes) for x in (lhs, rhs) if x.is_fixed)
        self.target = target.for_weight(weight_bytes, is_streamed=self.height == 1)
        self.lanes = self.target.lanes(dtype)

    def lower(self) -> Value:
        is_vector_shared = not self.parallel or self.parallel[-1] not in self.column_labels
        if self.depth <= 4 or (is_vector_shared and (self.height == 1 or self._has_batch_last())):
            return self._sum(*map(self._along_the_result, (self.rows, self.columns)))
        label = self.column_labels[-1]
        if self._is_better_transposed(label):
            return self._transposed()
        if self._is_streamed():
            panel = self._panel(self.columns.size([label]), is_single=False)
            return self._in_slices(panel, self._capacity(panel) // 2)
        panel = self._narrow_panel(label) or self._panel(
            self.columns.size([label]), self.height == 1
        )
        if (in_parts := self._in_parts(panel)) is not None:
            return in_parts
        return self._sum(self.rows, self._laid_out(label, panel))

    def _is_streamed(self) -> bool:
        """Whether the columns are a large matrix of weights.

        Its layout never depends on the rows, so code for every shape shares one packed copy.
        """
        weights = self.columns.value
        is_matrix = self.columns.is_fixed and weights.rank == 2 and not weights.symbols
        is_wide = self.width >= self.lanes * self.target.registers // 2
        return is_matrix and is_wide and weights.array_type.nbytes > _LARGEST_CACHED

    def _has_batch_last(self) -> bool:
        """Whether both sides lie along the result's last axis, and their own do not fill lanes."""
        label, sides = self.parallel[-1], (self.rows, self.columns)
        is_dense = all(label in x.labels and x.stride(label) == 1 for x in sides)
        return is_dense and self.width < self.lanes

    def _is_better_transposed(self, label: Label) -> bool:
        """Whether packing would transpose far more than the rows and the result together hold.

        That is so for the gradient of a dense layer's input, where the weights change in each call.
        """
        columns, run = self.columns, self.rows.size(self.row_labels[-1:])
        if columns.is_fixed or columns.is_derived or columns.value.dtype is not self.dtype:
            return False
        if not is_static(run) or run % (2 * self.lanes):
            return False
        is_smaller = 2 * self.height * (self.depth + self.width) <= self.depth * self.width
        return (
            is_smaller and columns.stride(label) != 1 and columns.stride(self.contracted[-1]) == 1
        )

    def _transposed(self) -> Value:
        """Run the lanes along the rows."""
        parallel = [x for x in self.parallel if x not in self.row_labels] + self.row_labels
        lhs, rhs = self._in_order(self.rows, self.columns)
        result = contract(lhs, rhs, parallel, self.dtype, self.target, self.product)
        return hlo.transpose(result, map(parallel.index, self.parallel))

    def _along_the_result(self, factor: Factor) -> Factor:
        """Keep a fixed factor with the result's last axis last, since the lanes run along it."""
        if not factor.is_fixed or at_most(
            4 * math.prod(self._sizes(self.parallel[-1:])) + 1, self.lanes
        ):
            return factor
        factor = factor.arranged([x for x in self.contracted + self.parallel if x in factor.labels])
        return replace(factor, value=Stored(factor.value))

    def _sizes(self, labels: Sequence[Label]) -> list[int]:
        return [(self.rows if x in self.rows.labels else self.columns).size([x]) for x in labels]

    def _sum(self, rows: Factor, columns: Factor) -> Value:
        space = self.parallel + self.contracted
        shape, axes = self._sizes(space), range(len(self.parallel), len(space))

        def spread(factor: Factor, dtype: DType) -> Value:
            return hlo.broadcast(
                factor.value.astype(dtype), shape, [*map(space.index, factor.labels)]
            )

        narrow = columns.value.dtype
        if columns.is_fixed and self.height > 1 and narrow.bits < self._operand_dtype(columns).bits:
            # A plain conversion would be stored, since each element is used many times.
            product: Value = WideningProduct(spread(rows, self.dtype), spread(columns, narrow))
        else:
            factors = self._in_order(rows, columns)
            product = self.product(*(spread(x, self._operand_dtype(x)) for x in factors))
        return hlo.reduce_sum(product, axes)

    def _operand_dtype(self, factor: Factor) -> DType:
        """A dot-product instruction takes its words as they are."""
        return self.dtype if self.product is ops.Multiply else factor.value.dtype

    def _in_order(self, rows: Factor, columns: Factor) -> tuple[Factor, Factor]:
        return (columns, rows) if self.is_swapped else (rows, columns)

    def _panel(self, columns: int, is_single: bool) -> int:
        """How many columns a tile should span: the most that leave registers for enough rows."""
        vectors = -(-columns // self.lanes)
        best = 8 if is_single else self.target.registers // 8
        if vectors <= best + (not is_single):
            return vectors * self.lanes
        choices = [8, 7, 6, 5, 4] if is_single else [best, best - 1, best + 1, best - 2]
        choices = [count for count in choices if count >= 2]
        # A short last panel is slow for many rows, but for one row only its padding is a waste.
        spare = vectors // 16 if is_single else vectors // 256
        return self.lanes * min(choices, key=lambda count: -vectors % count > spare)

    def _narrow_panel(self, label: Label) -> int | None:
        """Two vectors, if wider panels would overflow the cache or leave lanes unused."""
        columns = self.columns.size([label])
        if not is_static(columns):
            return 2 * self.lanes
        is_long = self.depth > self._capacity(self.target.registers // 8 * self.lanes)
        is_even = self.height > 1 and -(-columns // self.lanes) % 2 == 0
        return 2 * self.lanes if is_even and (is_long or self._suits_tall_tiles()) else None

    def _capacity(self, panel: int) -> int:
        """The terms of a panel that stay in the cache."""
        return self.target.level2_bytes // 2 // (panel * self.dtype.itemsize)

    def _suits_tall_tiles(self) -> bool:
        """Whether rows come in runs so short that a wide tile would reuse its columns little."""
        target, run = self.target, self.rows.size(self.row_labels[-1:])
        if len(self.contracted) == 1 or not is_static(run):
            return False
        from_level2 = target.vector_bytes * target.costs.loads / target.costs.level2

        def loads_per_product(vectors: int) -> float:
            most_rows = (target.registers - vectors - 1) // vectors
            return 1 / vectors + from_level2 * ceil_divide(run, most_rows) / run

        return loads_per_product(2) < loads_per_product(target.registers // 8)

    def _in_parts(self, panel: int) -> Value | None:
        """Cut a sum so long that a panel of columns would overflow the cache."""
        capacity = self._capacity(panel)
        is_result_small = self.height * self.width * 32 <= (self.height + self.width) * self.depth
        is_hard_to_share = self.height * self.width <= 64 * self.lanes and self.depth > 2048
        if is_result_small:  # Both factors are then long, and must share the cache.
            capacity //= 4
        if (self.depth <= capacity and not is_hard_to_share) or self.height == 1:
            return None
        if not is_static(length := self.rows.size(self.contracted[:1])):
            return None
        if (
            is_result_small
            and (count := best_divisor(length, max(self.depth * 2 / capacity, 4))) > 1
        ):
            return self._as_batch(count)
        return self._in_slices(panel, capacity)

    def _in_slices(self, panel: int, terms: int) -> Value:
        """Add up the products of ranges of the outermost sum, each of about `terms` terms."""
        length = self.rows.size(self.contracted[:1])
        step = -(-length // min(-(-self.depth // terms), _MOST_SLICES))
        sums = [self._slice(at, min(at + step, length), panel) for at in range(0, length, step)]
        return sum(sums[1:], sums[0])

    def _as_batch(self, count: int) -> Value:
        """Contract equal parts of the outermost sum side by side, and add their results."""
        part = ("part", len(self.parallel))
        factors = (x.split(self.contracted[0], part, count) for x in (self.rows, self.columns))
        lhs, rhs = self._in_order(*factors)
        parts = contract(lhs, rhs, [part, *self.parallel], self.dtype, self.target, self.product)
        return hlo.reduce_sum(parts, 0)

    def _slice(self, start: int, stop: int, panel: int) -> Value:
        """What a range of the outermost sum adds to the result."""
        factors = (x.sliced(self.contracted[0], start, stop) for x in (self.rows, self.columns))
        lhs, rhs = self._in_order(*factors)
        piece = _Contraction(lhs, rhs, self.parallel, self.dtype, self.target, self.product)
        return piece._sum(piece.rows, piece._laid_out(self.column_labels[-1], panel))

    def _laid_out(self, label: Label, panel: int) -> Factor:
        columns, count = self.columns, self.columns.typical_size([label])
        others = [x for x in columns.labels if x != label and x not in self.contracted]
        if count * 4 <= self.lanes <= self.depth * 2 and self.rows.stride(self.contracted[-1]) == 1:
            # Too few columns fill a vector, so the lanes run along the sum.
            along_sum = columns.arranged([*others, label, *self.contracted])
            return replace(along_sum, value=Stored(along_sum.value))
        # Widening in the inner loop is repeated for each tile of rows, but keeps weights small.
        is_left_narrow = self.height == 1 or columns.is_fixed
        dtype = columns.value.dtype if is_left_narrow else self._operand_dtype(columns)
        is_worked_out = columns.is_derived or dtype is not columns.value.dtype
        if not columns.is_fixed and (self.height == 1 or not is_worked_out):
            if columns.stride(label) == 1:
                pitch = hint(columns.stride(self.contracted[-1]) or 0)
                reach = abs(pitch) * columns.value.dtype.itemsize
                # Rows a large power of two apart fill only a few sets of a cache.
                capacity = self.target.level2_bytes / (8 if reach % 1024 == 0 else 2)
                if self.height < 128 or count <= panel or reach * self.depth <= capacity:
                    return columns
            elif self.height < 8:
                return columns
        return _packed(
            columns.arranged([*others, *self.contracted, label]), len(others), panel, dtype
        )


def _packed(factor: Factor, batch_rank: int, panel: int, dtype: DType) -> Factor:
    """The same array, as a view of panels of its last dimension that each lie in one run."""
    value, count = factor.value, factor.value.shape[-1]
    panels = ceil_divide(count, panel)
    padded = hlo.pad_axis(value, 0, -1, 0, panels * panel - count)
    stored = hlo.move_axis(padded.reshape((*value.shape[:-1], panels, panel)), -2, batch_rank)
    if factor.is_derived and factor.is_fixed:
        stored = Stored(stored)
    if not isinstance(stored, Stored) or dtype is not stored.dtype:
        stored = Stored(stored.astype(dtype), is_scratch=factor.is_derived)
    view = hlo.move_axis(stored, batch_rank, -2).reshape(padded.shape)
    return replace(factor, value=hlo.slice_axis(view, -1, 0, count))
