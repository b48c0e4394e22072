"""Emits the code that asks an x86 CPU which variant of a model it can run."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Sequence

from ingot.codegen.llvm.code import Code, Module, escaped
from ingot.codegen.llvm.register import Register
from ingot.cpu.target import Target
from ingot.hlo import pred, s32, s64, u32

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x8000_0000
_OSXSAVE = 27

# By leaf, subleaf and register, the bit of each extension. See CPUID in Intel's manual, volume 2.
_BITS = {
    (1, 0, _ECX): {
        "sse3": 0, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20, "movbe": 22,
        "popcnt": 23, "avx": 28, "f16c": 29,
    },
    (7, 0, _EBX): {
        "bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512ifma": 21,
        "avx512cd": 28, "avx512bw": 30, "avx512vl": 31,
    },
    (7, 0, _ECX): {
        "avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11, "avx512bitalg": 12,
        "avx512vpopcntdq": 14,
    },
    (7, 0, _EDX): {"avx512fp16": 23},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5},
    (_EXTENDED + 1, 0, _ECX): {"sahf": 0, "lzcnt": 5, "sse4a": 6},
}  # fmt: skip
_SAVED_STATE = {"avx": 0x06, "avx512f": 0xE6}
"""The bits of XCR0 by which the operating system says that it saves an extension's registers."""

# `cpuid(leaf, subleaf, uint32 out[4])`. LLVM has no intrinsic for the instruction, and llvmlite
# can parse assembly only for the host, so it is given as machine code.
_CPUID = bytes.fromhex(
    "53"  # push rbx
    "4989d0"  # mov r8, rdx
    "89f8"  # mov eax, edi
    "89f1"  # mov ecx, esi
    "0fa2"  # cpuid
    "418900"  # mov [r8], eax
    "41895804"  # mov [r8 + 4], ebx
    "41894808"  # mov [r8 + 8], ecx
    "4189500c"  # mov [r8 + 12], edx
    "5b"  # pop rbx
    "c3"  # ret
)


def needs_asking(variants: Sequence[Target]) -> bool:
    best = variants[0]
    return best.architecture == "x86_64" and any(best.features & set(x) for x in _BITS.values())


def chosen_variant(code: Code, variants: Sequence[Target]) -> Register:
    """The number of the first variant that this CPU can run, or their count if there is none."""
    if not needs_asking(variants):
        return code.constant(0, s32)
    # Asking takes many microseconds under a hypervisor. Threads that race store the same answer.
    answer = code.module.share("variant", "{} = internal global ", "i32 -1, align 4")
    known = code.effect(f"load atomic i32, ptr {answer} monotonic, align 4", s32)

    def ask() -> list[Register]:
        found = code.call(_emit_choice(code.module, variants), s32)
        code.do(f"store atomic {found}, ptr {answer} monotonic, align 4")
        return [found]

    return code.choose(known < 0, ask, lambda: [known], is_rare=True)[0]


def _emit_choice(module: Module, variants: Sequence[Target]) -> Register:
    code = Code(module, [], "i32")
    words = {place: _word(code, *place) for place in _BITS}
    (saved,) = code.choose(
        (words[1, 0, _ECX] & (1 << _OSXSAVE)).ne(0),
        lambda: [code.call("llvm.x86.xgetbv", s64, code.constant(0, s32))],
        lambda: [code.constant(0, s64)],
    )
    for number, target in enumerate(variants):
        masks: dict[Register, int] = defaultdict(int)
        for feature in sorted(target.features):
            masks[saved] |= _SAVED_STATE.get(feature, 0)
            for place, bits in _BITS.items():
                masks[words[place]] |= 1 << bits[feature] if feature in bits else 0
        tests = [(word & mask).eq(mask) for word, mask in masks.items() if mask]
        with code.when(functools.reduce(operator.and_, tests, code.constant(True, pred))):
            code.return_(code.constant(number, s32))
    code.return_(code.constant(len(variants), s32))
    return code.finish("choose_variant")


def _word(code: Code, leaf: int, subleaf: int, register: int) -> Register:
    """A CPU answers for a leaf that it lacks with another's data, so that counts as zero."""
    has_leaf = _cpuid(code, leaf & _EXTENDED, 0, _EAX) >= leaf
    return code.select(has_leaf, _cpuid(code, leaf, subleaf, register), 0)


def _cpuid(code: Code, leaf: int, subleaf: int, register: int) -> Register:
    machine_code = f'[{len(_CPUID)} x i8] c"{escaped(_CPUID)}"'
    function = code.module.share(
        "cpuid",
        "define internal x86_64_sysvcc void {}",
        f"(i32, i32, ptr) naked nounwind noinline prologue {machine_code} {{\nunreachable\n}}",
    )
    words = code.allocate(16)
    arguments = f"{code.constant(leaf, u32)}, {code.constant(subleaf, u32)}, {words}"
    code.do(f"call x86_64_sysvcc void {function}({arguments})")
    return code.load(code.offset(words, register, u32), u32)
