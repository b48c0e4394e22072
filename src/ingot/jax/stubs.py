"""Writes the module that XLA compiles in place of a program: one call of ingot's handler."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ingot.hlo import ArrayType, Type
from ingot.hlo.text.syntax import row_major
from ingot.jax.internals import ir


class Wiring(NamedTuple):
    """The order in which the handler takes a module's arguments and gives its results.

    Tokens come last, where generated code never looks. They keep XLA's order between programs.
    """

    arguments: list[int]
    results: list[int]
    updates: dict[int, int]
    """The donated arguments that results overwrite in place, by the result."""


_SMALLEST_UPDATED = 4096
"""In bytes. XLA copies a smaller result into the donated memory at no cost worth saving."""


def has_one_result(module: ir.Module) -> bool:
    """If so, its HLO returns that result, and not a tuple that holds it."""
    return len(_main(module).type.results) == 1


def wiring_of(module: ir.Module, parameters: Sequence[Type], results: Sequence[Type]) -> Wiring:
    main, updates = _main(module), {}
    for number, attributes in enumerate(main.arg_attrs if "arg_attrs" in main.attributes else ()):
        if "tf.aliasing_output" in attributes:
            type, result = parameters[number], attributes["tf.aliasing_output"].value
            if type == results[result] and getattr(type, "nbytes", 0) >= _SMALLEST_UPDATED:
                updates[result] = number

    def order(types: Sequence[Type], updated: Iterable[int]) -> list[int]:
        last = [*updated, *(at for at, x in enumerate(types) if not isinstance(x, ArrayType))]
        return [*sorted(set(range(len(types))).difference(last)), *last]

    return Wiring(order(parameters, updates.values()), order(results, updates), updates)


def stub(module: ir.Module, wiring: Wiring, target: str, words: Sequence[int]) -> ir.Module:
    """A module with the signature of `module`, whose call has `words` as its one attribute."""
    main = _main(module)
    inputs, outputs = main.type.inputs, main.type.results
    taken, given = [inputs[at] for at in wiring.arguments], [outputs[at] for at in wiring.results]
    operand_at = {number: at for at, number in enumerate(wiring.arguments)}
    result_at = {number: at for at, number in enumerate(wiring.results)}
    aliases = (
        "#stablehlo.output_operand_alias<"
        f"output_tuple_indices = [{result_at[result] if len(given) > 1 else ''}],"
        f" operand_index = {operand_at[argument]}, operand_tuple_indices = []>"
        for result, argument in wiring.updates.items()
    )
    call = f"""stablehlo.custom_call @{target}({_listed(f"%a{at}" for at in wiring.arguments)}) {{
        api_version = 4 : i32, has_side_effect = true,
        backend_config = {{program = array<i64: {_listed(words)}>}},
        operand_layouts = [{_listed(map(_layout, taken))}],
        result_layouts = [{_listed(map(_layout, given))}],
        output_operand_aliases = [{_listed(aliases)}]
    }} : ({_listed(taken)}) -> ({_listed(given)})"""
    returned = _listed(f"%r{at}" for at in range(len(outputs)))
    meshes = (str(op) for op in module.body if op.operation.name == "sdy.mesh")
    text = f"""module {{
    {" ".join(meshes)}
    func.func public @main({_listed(f"%a{at}: {x}" for at, x in enumerate(inputs))})
        -> ({_listed(outputs)}) {{
        {_listed(f"%r{at}" for at in wiring.results)} {"=" if outputs else ""} {call}
        return {returned} {":" if outputs else ""} {_listed(outputs)}
    }} }}"""
    result = ir.Module.parse(text, module.context)
    for source, copy in ((module.operation, result.operation), (main, _main(result))):
        for name, attribute in dict(source.attributes).items():
            copy.attributes[name] = attribute
    return result


def _main(module: ir.Module) -> ir.OpView:
    return ir.SymbolTable(module.operation)["main"]


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _layout(type: ir.Type) -> str:
    rank = getattr(type, "rank", 0)
    return f"dense<{list(row_major(rank)) or ''}> : tensor<{rank}xindex>"
