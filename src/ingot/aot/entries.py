"""Emits the functions that an object exports, around those of `calls.py`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ingot.aot import calls
from ingot.aot.calls import Calls, Messages, Status, addresses, table_of
from ingot.aot.compiling import Compiler
from ingot.aot.model import Model, Signature
from ingot.codegen.llvm.code import Code, Module
from ingot.codegen.llvm.record import Record, return_if
from ingot.codegen.llvm.register import Register
from ingot.cpu.target import named_target
from ingot.hlo import DType, Kind, pred, s32, s64
from ingot.hlo.sizes import is_static


class Entries:
    """The module that joins an object's routines. Its code runs on any CPU of the architecture."""

    def __init__(self, model: Model, compiler: Compiler) -> None:
        self.model, self.compiler = model, compiler
        self.module = Module(named_target(compiler.variants[0].triple))
        self.exports: list[str] = []
        self._messages = Messages()
        self._calls = {signature: self._compiled(signature) for signature in model.signatures}
        self._runs = {signature: x.run() for signature, x in self._calls.items()}

    def _compiled(self, signature: Signature) -> Calls:
        routines = list(zip(self.compiler.variants, self.compiler.add(signature)))
        return Calls(self.module, signature, routines, len(self.model.variables), self._messages)

    def _export(self, code: Code, symbol: str) -> None:
        code.finish(symbol, is_exported=True)
        self.exports.append(symbol)

    def _run(self, code: Code, signature: Signature, *arguments: Register) -> None:
        code.return_(code.call(code.literal(self._runs[signature].text, None), s32, *arguments))

    def _variables(self, code: Code, block: Register) -> list[Register]:
        return [code.offset(block, offset) for offset in self.model.offsets[:-1]]

    def export_on_tables(self, signature: Signature, symbol: str) -> None:
        """As `StaticData::run` in `xla_compiled_cpu_function.h`, for fixed sizes."""
        code = Code(self.module, [s64] + [None] * 5, "i32")
        _, arguments, results, *rest = code.parameters
        self._run(code, signature, code.null, arguments, results, code.null, *rest)
        self._export(code, symbol)

    def export_typed(self, signature: Signature, symbol: str) -> None:
        """The function of a signature, as `c_header.py` declares it."""
        optional = signature.has_result_sizes, bool(self.model.variables), self.compiler.threads > 1
        count = len(signature.inputs) + len(signature.outputs) + sum(optional) + 2
        code = Code(self.module, [s64] * len(signature.sizes) + [None] * count, "i32")
        shapes = _shapes(code, signature)
        passed = iter(code.parameters[len(signature.sizes) :])
        inputs = [next(passed) for _ in signature.inputs]
        outputs = [next(passed) for _ in signature.outputs]
        sizes, block, workspace, pool = (
            next(passed) if is_given else code.null
            for is_given in (*optional[:2], True, optional[2])
        )
        tables = table_of(code, inputs + self._variables(code, block)), table_of(code, outputs)
        self._run(code, signature, shapes, *tables, sizes, workspace, pool, next(passed))
        self._export(code, symbol)

    def export_measure(self, signature: Signature, symbol: str) -> None:
        """`symbol(open sizes, sizes)`."""
        code = Code(self.module, [s64] * len(signature.sizes) + [None], "i32")
        measure = self._calls[signature].measure()
        code.return_(code.call(measure, s32, _shapes(code, signature), code.parameters[-1]))
        self._export(code, symbol)

    def export_call_sizes(self, symbol: str) -> None:
        """`symbol(signature, shapes, sizes)`."""
        code = Code(self.module, [s32, None, None], "i32")

        def measure(signature: Signature) -> None:
            code.return_(code.call(self._calls[signature].measure(), s32, *code.parameters[1:]))

        self._by_number(code, measure)
        code.return_(code.constant(calls.WRONG_SIZES, s32))
        self._export(code, symbol)

    def export_call(self, symbol: str) -> None:
        """The function that calls a signature by its number."""
        code = Code(self.module, [s32] + [None] * 8, "i32")
        _, shapes, inputs, outputs, sizes, block, workspace, pool, status = code.parameters

        def run(signature: Signature) -> None:
            given = addresses(code, inputs, len(signature.inputs))
            arguments = table_of(code, given + self._variables(code, block))
            self._run(code, signature, shapes, arguments, outputs, sizes, workspace, pool, status)

        self._by_number(code, run)
        with code.when(status.ne(code.null)):
            Record(code, Status, status)["code"] = calls.WRONG_SIZES
        code.return_(code.constant(calls.WRONG_SIZES, s32))
        self._export(code, symbol)

    def _by_number(self, code: Code, use: Callable[[Signature], None]) -> None:
        """Use the signature that the first parameter names, if the second has its fixed sizes."""
        chosen, shapes = code.parameters[:2]
        for number, signature in enumerate(self.model.signatures):
            with code.when(chosen.eq(number)):
                fixed = [(at, x) for at, x in enumerate(signature.dimensions) if is_static(x)]
                tests = (calls.read(code, shapes, at).eq(size) for at, size in fixed)
                with code.when(calls.all_of(code, tests)):
                    use(signature)

    def export_text(self, symbol: str, text: str) -> None:
        """`const char* symbol(void)`."""
        code = Code(self.module, [], "ptr")
        code.return_(code.literal(self._string(text), None))
        self._export(code, symbol)

    def export_error_text(self, symbol: str) -> None:
        """`const char* symbol(int32 code)`."""
        texts = self._messages.texts
        code = Code(self.module, [s32], "ptr")
        position = code.convert(code.parameters[0], s64) - calls.FIRST_CODE
        unknown = code.literal(self._string("this is not a status of this model"), None)
        return_if(code, (position < 0) | (position >= len(texts)), unknown)
        table = calls.constant_table(code, [*map(self._string, texts)])
        code.return_(code.load(code.offset(table, position, None), None))
        self._export(code, symbol)

    def _string(self, text: str) -> str:
        return self.module.data(text.encode(errors="backslashreplace") + b"\0")

    def export_reset(self, symbol: str) -> None:
        """`void symbol(void* variables)`."""
        code = Code(self.module, [None])
        is_volatile = code.constant(False, pred)
        for variable, offset in zip(self.model.variables, self.model.offsets):
            contents = np.ravel(variable.initial).view(np.uint8)
            target, size = code.offset(code.parameters[0], offset), contents.size
            if contents.any():
                name = "llvm.memcpy.p0.p0.i64"
                source = code.literal(self.compiler.constants.add(contents), None)
            else:
                name, source = "llvm.memset.p0.i64", code.constant(0, DType.u8)
            code.run(name, target, source, code.constant(size, s64), is_volatile)
        self._export(code, symbol)

    def export_size(self, symbol: str, size: int) -> None:
        """`size_t symbol(void)`, for callers that cannot read a header."""
        dtype = DType.sized(Kind.UNSIGNED, 8 * self.module.target.pointer_bytes)
        code = Code(self.module, [], f"i{dtype.bits}")
        code.return_(code.constant(size, dtype))
        self._export(code, symbol)


def _shapes(code: Code, signature: Signature) -> Register:
    """The table of the inputs' dimensions, from the sizes that are the first parameters."""
    if not signature.sizes:
        return code.null
    code.sizes.load = dict(zip(signature.sizes, code.parameters)).__getitem__
    return table_of(code, [code.constant(size, s64) for size in signature.dimensions])
