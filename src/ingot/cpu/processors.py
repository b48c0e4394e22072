"""The CPUs that can be asked for by name, and the extensions of each that a compiler can use.

Code is generated for the architecture's baseline plus exactly these, and only tuned by the name.
"""

from __future__ import annotations


def _plus(base: frozenset[str], names: str) -> frozenset[str]:
    return base | set(names.split())


_SSE2 = frozenset({"sse", "sse2"})
_SSE4 = _plus(_SSE2, "sse3 ssse3 sse4.1 sse4.2 popcnt cx16 sahf")
_AVX = _plus(_SSE4, "avx")
_AVX2 = _plus(_AVX, "avx2 fma f16c bmi bmi2 lzcnt movbe")
_AVX2_VNNI = _plus(_AVX2, "avxvnni gfni")
_AVX512 = _plus(_AVX2, "avx512f avx512cd avx512vl avx512bw avx512dq")
_ICE_LAKE = _plus(
    _AVX512, "avx512vnni avx512vbmi avx512vbmi2 avx512ifma avx512bitalg avx512vpopcntdq gfni"
)
_NEON = frozenset({"fp-armv8", "neon"})
_DOTPROD = _plus(_NEON, "lse dotprod")

_FAMILIES: dict[str, list[tuple[str, frozenset[str]]]] = {
    "x86_64": [
        ("x86-64 generic k8", _SSE2),
        ("nocona", _plus(_SSE2, "sse3 cx16")),
        ("core2", _plus(_SSE2, "sse3 ssse3 cx16 sahf")),
        ("penryn", _plus(_SSE2, "sse3 ssse3 sse4.1 cx16 sahf")),
        ("x86-64-v2 nehalem corei7 westmere silvermont goldmont tremont", _SSE4),
        ("sandybridge corei7-avx bdver1", _AVX),
        ("ivybridge core-avx-i btver2", _plus(_AVX, "f16c")),
        ("x86-64-v3 haswell core-avx2 broadwell skylake znver1 znver2 znver3", _AVX2),
        ("alderlake raptorlake meteorlake arrowlake lunarlake sierraforest", _AVX2_VNNI),
        ("x86-64-v4 skylake-avx512 skx", _AVX512),
        ("cascadelake", _plus(_AVX512, "avx512vnni")),
        ("cooperlake", _plus(_AVX512, "avx512vnni avx512bf16")),
        ("icelake-client icelake-server tigerlake rocketlake", _ICE_LAKE),
        ("znver4", _plus(_ICE_LAKE, "avx512bf16")),
        ("znver5", _plus(_ICE_LAKE, "avx512bf16 avxvnni")),
        (
            "sapphirerapids emeraldrapids graniterapids",
            _plus(_ICE_LAKE, "avx512bf16 avxvnni avx512fp16"),
        ),
    ],
    "aarch64": [
        ("generic cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73", _NEON),
        (
            "cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-x1 neoverse-n1 apple-m1",
            _DOTPROD,
        ),
        (
            "cortex-a510 cortex-a710 cortex-x2 cortex-x3 neoverse-n2 neoverse-v1 neoverse-v2"
            " ampere1 apple-m2 apple-m3 apple-m4",
            _plus(_DOTPROD, "i8mm"),
        ),
    ],
    "wasm32": [("generic", frozenset({"simd128"}))],
}

PROCESSORS = {
    architecture: {name: features for names, features in families for name in names.split()}
    for architecture, families in _FAMILIES.items()
}
"""For each architecture, the extensions of each CPU."""
