"""A part of a TensorFlow graph as a callable, which is translated for the types of each call."""

from __future__ import annotations

import copy
import enum
import functools
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ingot.api import restart
from ingot.api.state import State, new_identity
from ingot.errors import Error, UnsupportedError
from ingot.lazy import cached_property
from ingot.runtime.executable import Executable
from ingot.runtime.function import Function, Input, Specialisation
from ingot.runtime.image import Layout
from ingot.runtime.inputs import as_array
from ingot.runtime.options import Options
from ingot.runtime.variable import Variable

if TYPE_CHECKING:
    from ingot.api.lengths import Lengths
    from ingot.api.plans import Plan
    from ingot.runtime.batching import Batches
    from ingot.tf.graph.library import Graph
    from ingot.tf.graph.nodes import Body
    from ingot.tf.graph.stages import Stage
    from ingot.tf.graph.translation import InputType

MOST_STAGES = 256
_REMEMBERED_CALLS = 8


class _GraphDef:
    """A graph that can be pickled and recognised afterwards. It is parsed again only on use."""

    def __init__(self, proto: Any) -> None:
        self.proto, self.identity = proto, new_identity()
        self._serialised: np.ndarray | None = None

    @cached_property
    def proto(self) -> Any:
        from ingot.tf.formats import schema

        assert self._serialised is not None
        return schema.GraphDef.FromString(self._serialised.tobytes())

    def __getstate__(self) -> dict[str, Any]:
        serialised = self._serialised
        if serialised is None:
            serialised = np.frombuffer(self.proto.SerializeToString(), np.uint8)
        return {"_serialised": serialised, "identity": self.identity}


class Session:
    """A graph with its variables, which all of a model's functions share.

    The translator is imported only when something must be translated.
    """

    def __init__(
        self, proto: Any, options: Options, constants: Mapping[str, np.ndarray] | None = None
    ) -> None:
        self.proto, self.options, self.constants = proto, options, constants or {}
        self.store = State()
        self._stages: OrderedDict[Hashable, Executable] = OrderedDict()

    @property
    def proto(self) -> Any:
        return self.graph_def.proto

    @proto.setter
    def proto(self, proto: Any) -> None:
        self.graph_def = _GraphDef(proto)

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in self.__dict__.items() if name != "graph"}
        return kept | {"_stages": OrderedDict()}

    def clone(self) -> Session:
        twin = copy.copy(self)
        twin.store = self.store.clone()
        return twin

    @cached_property
    def graph(self) -> Graph:
        from ingot.tf.graph.library import Graph

        return Graph(self.proto, self.constants)

    def add_variables(self, values: Mapping[str, np.ndarray]) -> None:
        """Take over arrays as the values of the nodes with those names."""
        for node in self.proto.node:
            if node.name in values:
                self.store.create(node.name, values[node.name])
                container, shared_name = (
                    node.attr[name].s.decode(errors="replace") if name in node.attr else ""
                    for name in ("container", "shared_name")
                )
                self.store.key_for(node.name, container, shared_name)

    def variables_of(self, stage: Stage) -> list[Variable]:
        written = (position - len(stage.inputs) for position in stage.program.updates)
        self.store.make_writable(stage.variables[position] for position in written)
        return [self.store.variables[key] for key in stage.variables]

    def compile(self, stage: Stage) -> Executable:
        return Executable(stage.program, self.variables_of(stage), self.options)

    def compile_once(self, stage: Stage) -> Executable:
        """Calls that part ways often come to the same stages later, as do the turns of a loop."""
        from ingot.hlo.fingerprint import fingerprint

        key = (fingerprint(stage.program), *self.variables_of(stage))
        if key not in self._stages:
            self._stages[key] = self.compile(stage)
        self._stages.move_to_end(key)
        if len(self._stages) > MOST_STAGES:
            self._stages.popitem(last=False)
        return self._stages[key]


class Variables(Mapping[str, np.ndarray]):
    """Variables by name. Reading gives a copy, and assigning changes what later calls see."""

    def __init__(self, store: State, keys: Mapping[str, str] | None = None) -> None:
        self._store, self._keys = store, keys

    def of(self, store: State) -> Variables:
        """The same names, for a clone's variables."""
        return Variables(store, self._keys)

    def keys_by_name(self) -> Mapping[str, str]:
        return {key: key for key in self._store} if self._keys is None else self._keys

    def _key(self, name: str) -> str:
        key = name if self._keys is None else self._keys.get(name)
        if key is None or key not in self._store:
            raise MissingName("variable", name, self)
        return key

    def __getitem__(self, name: str) -> np.ndarray:
        return self._store.read(self._key(name))

    def __setitem__(self, name: str, value: Any) -> None:
        store, key = self._store, self._key(name)
        if key in store.strings:
            strings = as_array(value, np.dtype(object), None, f"the variable {name!r}")
            store.replace(key, strings.copy())
        else:
            store.assign(key, value)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys_by_name())

    def __len__(self) -> int:
        return len(self.keys_by_name())


class MissingName(Error, KeyError):
    """A `KeyError` too, so that mappings behave as Python expects."""

    def __str__(self) -> str:
        kind, name, known = self.args
        names = list(map(repr, known))
        listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
        return f"there is no {kind} {name!r}; " + (
            f"there are {listed}" if names else "there are none"
        )


class _Passed(Input):
    """An input that a stage supplies, so it needs no checking and may hold any objects."""

    def convert(self, value: Any) -> np.ndarray:
        return np.asarray(value, order="C")


class Entry:
    """What to feed, fetch and run. Calling it with arrays gives code for their types."""

    def __init__(
        self, session: Session, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str]
    ) -> None:
        self.session = session
        self.feeds, self.fetches, self.targets = tuple(feeds), tuple(fetches), tuple(targets)
        self._earlier: deque[list[Layout]] = deque(maxlen=_REMEMBERED_CALLS)
        self._callees: dict[str, GraphFunction] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Entry, (self.session, self.feeds, self.fetches, self.targets)

    @cached_property
    def _batches(self) -> Batches:
        from ingot.runtime.batching import Batches

        return Batches(self.session.options)

    @cached_property
    def body(self) -> Body:
        graph = self.session.graph
        try:
            return graph.prune(self.feeds, self.fetches, self.targets)
        except UnsupportedError:
            from ingot.tf.graph.hints import refuse_with_a_cut

            refuse_with_a_cut(graph, self.feeds, self.fetches, self.targets)
            raise

    def __call__(self, arrays: Sequence[np.ndarray]) -> Specialisation:
        session, layouts = self.session, [Layout(array.dtype, array.shape) for array in arrays]
        earlier = list(self._earlier)
        self._earlier.append(layouts)
        name = repr((session.graph_def.identity, self.feeds, self.fetches, self.targets, layouts))
        if found := restart.find_executable(session.store, name, session.options):
            return found

        from ingot.tf.graph.translation import type_of

        types = [type_of(array) for array in arrays]

        def compile_exact(stage: Stage) -> Executable:
            executable = session.compile(stage)
            restart.keep_executable(session.store, name, executable, stage.variables)
            return executable

        exact = functools.partial(self.specialise, types, compile_exact)

        def compile_or_tile(stage: Stage) -> Specialisation:
            tiled = self._batches.serve(stage.program, session.variables_of(stage), earlier, exact)
            return tiled or compile_exact(stage)

        padded = self._lengths.serve(types, earlier, exact) if earlier else None
        return padded or self.specialise(types, compile_or_tile)

    @cached_property
    def _lengths(self) -> Lengths:
        from ingot.api.lengths import Lengths

        lengths = Lengths(self._plan_over_lengths)
        self.session.store.on_change.append(_weakly(lengths.forget))
        return lengths

    def _plan_over_lengths(self, types: Sequence[InputType]) -> Plan | None:
        from ingot.api.lengths import holds_ragged_rows

        plan = self.plan(types)
        translation = plan.probe()
        is_recurrent = translation is not None and translation.loops_over_size
        if not (is_recurrent or holds_ragged_rows(types, self.session.proto)):
            return None
        if translation is not None:
            plan.seed(translation)
        return plan

    def plan(self, types: Sequence[InputType]) -> Plan:
        from ingot.api.plans import Plan
        from ingot.tf.graph.translation import translate

        session = self.session
        translator = functools.partial(translate, session.graph, self.body, types, session.store)
        return Plan(translator, session.compile_once, self._callee, session.store)

    def _callee(self, body: Body) -> GraphFunction:
        """A function for a body that Python calls, such as an iteration of a loop on the host."""
        if body.name not in self._callees:
            entry = Entry(self.session, self.feeds, self.fetches, (*self.targets, body.name))
            entry.body = body
            inputs = [_Passed(node.name, None, None) for node in body.nodes if node.op == "_Arg"]
            variables = Variables(self.session.store)
            self._callees[body.name] = GraphFunction(entry, inputs, None, variables)
        return self._callees[body.name]

    def specialise(
        self, types: Sequence[InputType], compile_whole: Callable[[Stage], Specialisation]
    ) -> Specialisation:
        plan = self.plan(types)
        if (translation := plan.probe()) is None:
            return plan
        takes_all = len(translation.stage.inputs) == len(types)
        if takes_all and translation.is_plain and not plan.room and not translation.stage.is_empty:
            return compile_whole(translation.stage)
        plan.seed(translation)
        return plan


class Order(enum.Enum):
    """Where the order of a function's inputs comes from."""

    NAMES = "names"
    """They are sorted, which tells a caller nothing, so they have no positions."""
    PARAMETERS = "parameters"
    """They are in the order of the function behind a signature."""
    GIVEN = "given"


class GraphFunction(Function):
    """A signature of a SavedModel, or the function from a graph's feeds to its fetches."""

    def __init__(
        self,
        entry: Entry,
        inputs: Sequence[Input],
        outputs: Sequence[str] | None,
        variables: Variables,
        order: Order = Order.NAMES,
    ) -> None:
        super().__init__(inputs, outputs, entry)
        self.order = Order.GIVEN if outputs is None else order  # Only a graph has no outputs.
        self.has_order = self.order is not Order.NAMES
        self.entry, self.variables = entry, variables
        self.session.store.on_change.append(_weakly(self.forget))

    @property
    def session(self) -> Session:
        return self.entry.session

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphFunction, (
            self.entry,
            self.inputs,
            self.outputs,
            self.variables,
            self.order,
        )

    def clone(self) -> GraphFunction:
        """A function with its own state. It shares code, and the variables that no call writes."""
        return self.within(self.session.clone())

    def within(self, session: Session) -> GraphFunction:
        entry = Entry(session, self.entry.feeds, self.entry.fetches, self.entry.targets)
        variables = self.variables.of(session.store)
        return GraphFunction(entry, self.inputs, self.outputs, variables, self.order)

    def in_order_of_names(self) -> GraphFunction:
        """A signature with its inputs sorted, as a built model takes them."""
        if self.order is not Order.PARAMETERS:
            return self
        pairs = sorted(zip(self.inputs, self.entry.feeds), key=lambda pair: pair[0].name)
        inputs, feeds = zip(*pairs)
        entry = Entry(self.session, feeds, self.entry.fetches, self.entry.targets)
        return GraphFunction(entry, inputs, self.outputs, self.variables)

    def cut(self, feeds: Iterable[str] = (), fetches: Iterable[str] = ()) -> GraphFunction:
        """A function that also takes the tensors `feeds`, and gives `fetches` if any are named.

        They may be inside called functions. Inputs that are no longer needed are dropped.
        """
        from ingot.api.cutting import cut

        return cut(self, feeds, fetches)


def _weakly(method: Callable[[], None]) -> Callable[[], None]:
    reference = weakref.WeakMethod(method)

    def call() -> None:
        if (living := reference()) is not None:
            living()

    return call
