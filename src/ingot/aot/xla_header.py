"""Writes a header with the class that callers of tfcompile's output program against."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from ingot.aot.c_header import c_type, provenance
from ingot.aot.model import BuiltTensor
from ingot.aot.names import Namespace, quoted
from ingot.aot.objects import Object
from ingot.cpu.abi import round_up
from ingot.hlo import ArrayType

_BASE = "tensorflow::XlaCompiledCpuFunction"
_INHERITED = ("arg_data", "arg_size", "result_data", "result_size", "set_arg_data")


class _Buffer(NamedTuple):
    name: str
    """Empty if it is known only by its position."""
    type: ArrayType
    offset: int
    is_written: bool = False


def xla_header(built: Object, cpp_class: Sequence[str]) -> str:
    """`cpp_class` is the namespaces and then the class. Some tools read the layout of the lines."""
    *namespaces, name = cpp_class
    guard = f"INGOT_MODEL_{built.symbols.name}"
    lines = [
        provenance(built),
        "",
        f"#ifndef {guard}",
        f"#define {guard}",
        "",
        '#include "tensorflow/compiler/tf2xla/xla_compiled_cpu_function.h"',
        "",
        'extern "C" {',
        *_declarations(built),
        "}",
        "",
        *(f"namespace {namespace} {{" for namespace in namespaces),
        "",
        f"class {name} final : public {_BASE} {{",
        " public:",
        *(f"  {line}".rstrip() for line in _members(built, name)),
        "};",
        "",
        *(f"}}  // namespace {namespace}" for namespace in reversed(namespaces)),
        "",
        "#endif",
    ]
    return "\n".join(lines) + "\n"


def _declarations(built: Object) -> Iterator[str]:
    symbols = built.symbols
    yield f"int {symbols.runs[0]}(int64_t, void**, void**, void*, ingot_pool*, ingot_status*);"
    yield f"const char* {symbols.error_text}(int);"
    if built.model.variables:
        yield f"void {symbols.reset}(void*);"
    if built.threads > 1:
        yield f"ingot_pool* {symbols.pool}_create();"
        yield f"void {symbols.pool}_destroy(ingot_pool*);"


def _laid_out(ports: Sequence[BuiltTensor]) -> tuple[list[_Buffer], int]:
    *offsets, size = accumulate((round_up(port.type.nbytes) for port in ports), initial=0)
    return [_Buffer(port.name, port.type, offset) for port, offset in zip(ports, offsets)], size


def _members(built: Object, name: str) -> Iterator[str]:
    model, symbols = built.model, built.symbols
    (signature,) = model.signatures
    (feeds, feed_bytes), (fetches, fetch_bytes) = map(
        _laid_out, (signature.inputs, signature.outputs)
    )
    kept = [
        _Buffer(variable.name if variable.is_fed else "", variable.type, at, variable.is_written)
        for variable, at in zip(model.variables, model.offsets)
    ]
    variables = kept[: sum(variable.is_fed for variable in model.variables)]
    result_count = len(fetches) + sum(variable.is_written for variable in variables)
    pool = f"{symbols.pool}_create, {symbols.pool}_destroy"
    yield from (
        f"static constexpr size_t kNumArgs = {len(feeds) + len(variables)};",
        f"static constexpr size_t kNumResults = {result_count};",
        f"static constexpr size_t kNumVariables = {len(variables)};",
        "",
        f"{name}(AllocMode mode = AllocMode::ARGS_VARIABLES_RESULTS_PROFILES_AND_TEMPS)",
        "    : XlaCompiledCpuFunction(StaticData(), mode) {}",
        "",
        "static int64_t ArgSize(int32_t index) {",
        "  return static_cast<int64_t>(StaticData().buffers[index].size);",
        "}",
        "",
        "static const XlaCompiledCpuFunction::StaticData& StaticData() {",
        "  static const Buffer buffers[] = {",
        *(f"      {_initialiser(buffer)}," for buffer in [*feeds, *kept, *fetches]),
        "  };",
        "  static const XlaCompiledCpuFunction::StaticData data = {",
        f"      {symbols.runs[0]}, {symbols.error_text},",
        f"      {symbols.reset if kept else 'nullptr'},",
        f"      {pool if built.threads > 1 else 'nullptr, nullptr'},",
        f"      buffers, {len(feeds)}, {len(variables)}, {len(kept) - len(variables)},"
        f" {len(fetches)},",
        f"      {feed_bytes}, {model.offsets[-1]}, {fetch_bytes}, {built.workspace_bytes}}};",
        "  return data;",
        "}",
    )
    yield from _all_accessors("arg", feeds, 0)
    yield from _all_accessors("result", fetches, 0)
    yield from _all_accessors("var", variables, len(feeds))


def _initialiser(buffer: _Buffer) -> str:
    name = f"{quoted(buffer.name)}, {len(buffer.name.encode())}"
    return f"{{{name}, {buffer.type.nbytes}, {buffer.offset}, {str(buffer.is_written).lower()}}}"


def _all_accessors(kind: str, buffers: Sequence[_Buffer], first: int) -> Iterator[str]:
    def family(stem: str) -> list[str]:
        return [stem, f"{stem}_data", f"{stem}_size", f"{stem}_count"]

    named = [at for at, buffer in enumerate(buffers) if buffer.name]
    stems = Namespace(family, _INHERITED).words([f"{kind}_{buffers[at].name}" for at in named])
    by_name = dict(zip(named, stems))
    for position, buffer in enumerate(buffers):
        yield from ("", f"// {buffer.type} {quoted(buffer.name) if buffer.name else ''}")
        if kind != "var":
            yield from _accessors(kind, f"{kind}{position}", buffer, first + position)
        if position in by_name:
            yield from _accessors(kind, by_name[position], buffer, first + position)


def _accessors(kind: str, stem: str, buffer: _Buffer, index: int) -> Iterator[str]:
    dtype, shape = buffer.type.dtype, buffer.type.shape
    element = f"std::complex<{c_type(dtype)}>" if dtype.is_complex else c_type(dtype)
    mutable = f"const {element}" if kind == "var" and not buffer.is_written else element
    address = f"{'result' if kind == 'result' else 'arg'}_data({index})"
    # TensorFlow's accessor for one element takes no index.
    parameters = ", ".join(f"size_t dim{axis}" for axis in range(len(shape)))
    parameters += " = 0" if shape == (1,) else ""
    place = "dim0" if shape else "0"
    for axis, size in enumerate(shape[1:], 1):
        place = f"{place if axis == 1 else f'({place})'} * {size} + dim{axis}"

    if kind != "result":
        passed = mutable if kind == "var" else "const void"
        yield f"void set_{stem}_data({passed}* data) {{ set_arg_data({index}, data); }}"
    for type, qualifier in ((mutable, ""), (f"const {element}", " const")):
        yield f"{type}* {stem}_data(){qualifier} {{ return static_cast<{type}*>({address}); }}"
        yield f"{type}& {stem}({parameters}){qualifier} {{ return {stem}_data()[{place}]; }}"
    for measure, amount in (("size", buffer.type.nbytes), ("count", buffer.type.size)):
        yield from (f"int {stem}_{measure}() const {{", f"  return {amount};", "}")
