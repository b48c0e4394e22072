import ctypes
import platform

import pytest
from toolchains import on_x86, run

from ingot import Error
from ingot.codegen.llvm.machine import assembler
from ingot.cpu.target import baseline_target, named_target
from ingot.runtime.linker import link, linkable
from ingot.runtime.loader import Library, data_start
from ingot.runtime.relocations import MACHINES

NUMBERS = bytes(range(1, 33))
WIDTHS = 8, 16, 32, 64
CASES = range(8)


def constant(name, width):
    return f'@{name} = private constant [32 x i8] c"{escaped(NUMBERS)}", align {width // 8}'


def escaped(data):
    return "".join(f"\\{byte:02X}" for byte in data)


FIRST = """
@filler = dso_local constant [21000 x i8] zeroinitializer
define dso_local i64 @triple(i64 %x) nounwind {
  %tripled = mul i64 %x, 3
  ret i64 %tripled
}
"""
SECOND = "\n".join(
    [
        *(constant(f"n{width}", width) for width in (*WIDTHS, 128)),
        "@outside = external global i64",
        "declare i64 @triple(i64)",
        "declare i64 @labs(i64) nobuiltin",
        "define i64 @pick(i64 %case) nounwind {",
        "%cell = alloca ptr",
        "switch i64 %case, label %other [",
        *(f"i64 {case}, label %case{case}" for case in CASES),
        "]",
        *(
            f"""case{case}:
            %narrow{case} = load volatile i{width}, ptr @n{width}
            %wide{case} = {"zext" if width < 64 else "bitcast"} i{width} %narrow{case} to i64
            ret i64 %wide{case}"""
            for case, width in enumerate(WIDTHS)
        ),
        """
        case4:
          %pair = load volatile <2 x i64>, ptr @n128
          %second = extractelement <2 x i64> %pair, i64 1
          ret i64 %second
        case5:
          %imported = load i64, ptr @outside
          ret i64 %imported
        case6:
          store volatile ptr @triple, ptr %cell
          %function = load volatile ptr, ptr %cell
          %once = call i64 %function(i64 -5)
          %twice = call i64 @triple(i64 %once)
          %size = call i64 @labs(i64 %twice)
          %more = add i64 %size, 1
          ret i64 %more
        case7:
          %last = tail call i64 @labs(i64 -7)
          ret i64 %last
        other:
          %place = getelementptr i8, ptr @n8, i64 %case
          %byte = load i8, ptr %place
          %widened = zext i8 %byte to i64
          ret i64 %widened
        }""",
    ]
)
EXPECTED = [
    *(int.from_bytes(NUMBERS[: width // 8], "little") for width in WIDTHS),
    *(int.from_bytes(NUMBERS[8:16], "little"), 1234, 46, 7, NUMBERS[8]),
]


def linked(target, *texts):
    target = linkable(target)
    return link(*(assembler(target)(f'target triple = "{target.triple}"\n{x}') for x in texts))


@pytest.mark.parametrize("triple", [None, pytest.param("x86_64-apple-darwin23", marks=on_x86)])
def test_code_reaches_constants_other_objects_and_the_process(triple):
    target = named_target(triple) if triple else baseline_target()
    outside = ctypes.c_int64(1234)
    library = Library(linked(target, FIRST, SECOND), {"outside": ctypes.addressof(outside)})
    pick = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library.addresses["pick"])
    assert [pick(case) for case in range(len(EXPECTED))] == EXPECTED


@pytest.mark.skipif(platform.machine() == "aarch64", reason="the test above runs it natively")
@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin23"])
def test_code_for_arm_does_so_too(triple, tmp_path):
    code = linked(named_target(triple), FIRST, SECOND)
    image = code.text.ljust(data_start(len(code.text)), b"\0") + code.data
    pointers = "".join(
        f"*(char **)(image + {place}) = (char *)&{symbol or '*image'} + {offset};"
        for place, symbol, offset in code.pointers
    )
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/mman.h>
        long outside = 1234;
        int main(void) {{
          char *image = mmap(0, {len(image)}, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
          if (!fread(image, {len(image)}, 1, stdin)) return 1;
          {pointers}
          long (*pick)(long) = (long (*)(long))(image + {code.exports["pick"]});
          for (long n = 0; n < {len(EXPECTED)}; ++n) printf("%ld ", pick(n));
        }}
    """)
    run("aarch64-linux-gnu-gcc", "-static", tmp_path / "main.c", "-o", tmp_path / "main")
    printed = run("qemu-aarch64", tmp_path / "main", stdin=image)
    assert [*map(int, printed.split())] == EXPECTED


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("@count = global i64 1", "writable data"),
        ("@far = external hidden global i8\ndefine ptr @f() { ret ptr @far }", "'far' to be near"),
        (
            "@own = external thread_local(initialexec) global i8\n"
            "define i8 @f() { %x = load i8, ptr @own\nret i8 %x }",
            "unknown type",
        ),
    ],
)
def test_what_generated_code_never_needs_is_refused(text, problem):
    with pytest.raises(Error, match=problem):
        linked(baseline_target(), text)


def test_another_format_is_refused():
    target = named_target("x86_64-apple-darwin23")
    with pytest.raises(Error, match="not an ELF object"):
        link(assembler(target)(f'target triple = "{target.triple}"\n{FIRST}'))


@pytest.mark.parametrize(
    ("machine", "kind", "reach"), [(62, 2, 1 << 31), (183, 283, 1 << 27), (183, 275, 1 << 32)]
)
def test_a_target_out_of_reach_is_not_wrapped_around(machine, kind, reach):
    write = MACHINES[machine].relocations[kind].write
    write(bytearray(4), 0, reach - 4)
    with pytest.raises(OverflowError):
        write(bytearray(4), 0, reach)
