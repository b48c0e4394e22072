"""Structured control flow: loops and branches as `with` blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ingot.codegen.llvm.arithmetic import Arithmetic
from ingot.codegen.llvm.register import Register
from ingot.hlo.sizes import at_most
from ingot.hlo.types import s64


class Carried:
    """The values that a loop carries: this iteration's inside it, and the last ones after it."""

    def __init__(self, values: Iterable[Register]) -> None:
        self.values = list(values)
        self.next: list[Register] | None = None
        self.again: Register | None = None

    def __iter__(self) -> Iterator[Register]:
        return iter(self.values)

    def __getitem__(self, position: int) -> Register:
        return self.values[position]

    def update(self, values: Iterable[Register]) -> None:
        self.next = list(values)

    def repeat_if(self, condition: Register) -> None:
        self.again = condition


class Flow(Arithmetic):
    @contextmanager
    def repeat(self, carry: Iterable[Register] = (), is_fence: bool = True) -> Iterator[Carried]:
        """A loop that runs once, and then again while the condition given to `repeat_if` holds."""
        initial, head, after = list(carry), self.fresh("loop"), self.fresh("after")
        with self.nested(head, is_fence) as body:
            carried = Carried(self.register(self.fresh(), x.element, x.lanes) for x in initial)
            phis = carried.values
            yield carried
            following = phis if carried.next is None else carried.next
            following = [self.splat(x, phi.lanes) for x, phi in zip(following, phis, strict=True)]
            assert carried.again is not None, "a loop needs a condition"
        entered_from = self.scope.block
        self.do(f"br label %{head}")
        self.begin_block(head)
        for phi, first, later in zip(phis, initial, following):
            edges = f"[{first.text}, %{entered_from}], [{later.text}, %{body.block}]"
            self.do(f"{phi.text} = phi {phi.type} {edges}")
        self.scope.lines += body.lines
        self.do(f"br {carried.again}, label %{head}, label %{after}")
        self.begin_block(after)
        carried.values = [self.register(x.text, x.element, x.lanes) for x in following]

    @contextmanager
    def loop(
        self, stop: Register | int, carry: Iterable[Register] = (), start: Register | int = 0
    ) -> Iterator[tuple[Register, Carried]]:
        """Count in s64 from `start` up to `stop`. It runs at least once: guard it with `when`."""
        with self.repeat([self.operand(start, s64), *carry], is_fence=False) as iteration:
            index, carried = iteration[0], Carried(iteration.values[1:])
            yield index, carried
            following = self.binary("add nuw nsw", index, 1)
            iteration.update(
                [following, *(carried.values if carried.next is None else carried.next)]
            )
            iteration.repeat_if(following < stop)
        carried.values = iteration.values[1:]

    def fold(
        self,
        start: Register | int,
        stop: Register | int,
        carry: Sequence[Register],
        body: Callable[[Register, list[Register]], Sequence[Register]],
    ) -> list[Register]:
        """Thread `carry` through a counting loop that may run no times."""

        def run() -> list[Register]:
            with self.loop(stop, carry, start) as (index, carried):
                carried.update(body(index, carried.values))
            return carried.values

        if not any(isinstance(x, Register) for x in (start, stop)) and at_most(start + 1, stop):  # type: ignore[arg-type]
            return run()
        return self.choose(self.operand(start, s64) < stop, run, lambda: carry)

    @contextmanager
    def unless_empty(self, *sizes: int) -> Iterator[None]:
        """Run the block only if all the sizes are positive."""
        with ExitStack() as tests:
            for size in sizes:
                if not at_most(1, size):
                    tests.enter_context(self.when(self.constant(size, s64) > 0))
            yield

    @contextmanager
    def when(self, condition: Register, is_rare: bool = False) -> Iterator[None]:
        """Run the block only if a scalar condition holds. Nothing is moved out of it."""
        then, after = self.fresh("then"), self.fresh("after")
        self._branch(condition, then, after, is_rare)
        with self.nested(then, is_fence=True) as body:
            yield
        self.scope.lines += [f"{then}:", *body.lines, f"br label %{after}"]
        self.begin_block(after)

    def choose(
        self,
        condition: Register,
        on_true: Callable[[], Sequence[Register]],
        on_false: Callable[[], Sequence[Register]],
        is_rare: bool = False,
    ) -> list[Register]:
        """Run one of two functions' code, and return its values. `is_rare` is about `on_true`."""
        labels, after = [self.fresh("then"), self.fresh("else")], self.fresh("after")
        self._branch(condition, labels[0], labels[1], is_rare)
        arms = []
        for label, arm in zip(labels, (on_true, on_false)):
            with self.nested(label, is_fence=True) as body:
                arms.append([(value, body.block) for value in arm()])
            self.scope.lines += [f"{label}:", *body.lines, f"br label %{after}"]
        self.begin_block(after)
        return [
            self.effect(
                f"phi {a.type} [{a.text}, %{left}], [{b.text}, %{right}]", a.element, a.lanes
            )
            for (a, left), (b, right) in zip(*arms, strict=True)
        ]

    def _branch(self, condition: Register, then: str, otherwise: str, is_rare: bool) -> None:
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if is_rare else ""
        self.do(f"br {condition}, label %{then}, label %{otherwise}{weights}")

    @contextmanager
    def region(self) -> Iterator[None]:
        """Straight-line code out of which nothing moves, so that its loads can count as pure."""
        with self.nested(self.scope.block, is_fence=True) as body:
            yield
        self.scope.lines += body.lines
        self.scope.block = body.block

    def return_(self, value: Register | None = None) -> None:
        self.do("ret void" if value is None else f"ret {value}")
        self.begin_block(self.fresh("dead"))
