"""The system that an object is for, and the CPUs that it has a variant of its code for."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence

from ingot.cpu.processors import PROCESSORS
from ingot.cpu.target import Target, baseline_target, host_target, named_target
from ingot.errors import Error

TRIPLES = {
    "linux-x86_64": "x86_64-unknown-linux-gnu",
    "linux-aarch64": "aarch64-unknown-linux-gnu",
    "macos-arm64": "arm64-apple-macosx11.0.0",
    "macos-x86_64": "x86_64-apple-macosx10.15.0",
    "windows-x86_64": "x86_64-pc-windows-msvc",
    "windows-arm64": "aarch64-pc-windows-msvc",
    "wasm32": "wasm32-unknown-unknown",
}

# LLVM ends the process on some triples that it can parse, so only these get to it.
_TRIPLE = re.compile(
    r"(?:x86_64|amd64|aarch64|arm64)-(?:"
    r"(?:\w+-)?(?:linux|freebsd[\d.]*|none)(?:-(?:gnu|musl|android\d*|elf))?"
    r"|(?:\w+-)?(?:windows(?:-gnu|-msvc)?|mingw32)"
    r"|apple-(?:darwin|macosx?|ios)[\d.]*(?:-simulator)?)"
    r"|wasm32-(?:unknown-)?(?:unknown|wasi(?:p\d)?|emscripten)",
    re.ASCII,
)
_DEFAULT_CPUS: dict[str, tuple[str, ...]] = {"x86_64": ("x86-64-v4", "x86-64-v3", "x86-64")}
_LEVEL2_BYTES_WITH_AVX512 = 1 << 20
"""Every server core with AVX-512 has at least this."""


def variants(
    triple: str | None, cpus: Sequence[str] = (), features: str = "", precision: str = "float32"
) -> list[Target]:
    """Targets of one triple, from the most demanding down. `features` is like `+avx2,-fma`."""
    baseline = baseline_target() if triple is None else named_target(_full_triple(triple))
    defaults = (baseline.cpu,) if features else _DEFAULT_CPUS.get(baseline.architecture)
    if defaults and precision == "int8":  # Few CPUs have AVX-512 without VNNI.
        defaults = tuple("cascadelake" if x == "x86-64-v4" else x for x in defaults)
    names = dict.fromkeys(cpus or defaults or (baseline.cpu,))
    if len(names) > 1 and baseline.architecture != "x86_64":
        raise Error(f"an object for {baseline.architecture} has code for one CPU, so name only one")
    targets = [_with_features(_variant(baseline, name), features) for name in names]
    return sorted(targets, key=lambda target: -len(target.features))


def unknown_features(target: Target, changes: str) -> list[str]:
    """The names among `changes` that make no difference, since no code here ever uses them."""
    known = frozenset().union(*PROCESSORS[target.architecture].values())
    return [name for _, name in _changes(changes) if name not in known]


def system_of(target: Target) -> str:
    """`apple`, `windows`, `wasm` or `elf`: whose format the object has."""
    if target.architecture == "wasm32":
        return "wasm"
    if "-windows" in target.triple:
        return "windows"
    return "apple" if re.search("-(darwin|macos|ios)", target.triple) else "elf"


def has_posix_threads(target: Target) -> bool:
    """Whether the system has all that the thread pool calls."""
    return bool(re.search(r"-linux(-gnu|-musl)?$|-apple-", target.triple))


def _full_triple(name: str) -> str:
    triple = TRIPLES.get(name, name)
    # TensorFlow's build rules write `none` for the vendor, where LLVM needs the true one.
    triple = re.sub(r"-none-(?=darwin|macos|ios)", "-apple-", triple)
    triple = re.sub(r"-none-(?=android)", "-linux-", triple)
    triple = re.sub(r"-none-(?=linux|freebsd|windows|mingw32)", "-unknown-", triple)
    if not _TRIPLE.fullmatch(triple):
        raise Error(
            f"cannot compile for {name!r}; the targets are {', '.join(TRIPLES)},"
            " or LLVM triples for those architectures, such as aarch64-linux-gnu"
        )
    # LLVM reads a triple by position, so one with no vendor would be for an unknown system.
    architecture, rest = triple.split("-", 1)
    if re.match(r"linux|freebsd|none|windows|mingw32|wasi|emscripten", rest):
        rest = f"unknown-{rest}"
    return f"{architecture}-{rest.replace('mingw32', 'windows-gnu')}"


def _variant(baseline: Target, cpu: str) -> Target:
    if cpu == "native":
        if host_target().architecture != baseline.architecture:
            raise Error(f"the CPU cannot be 'native' when compiling for {baseline.triple}")
        return dataclasses.replace(host_target(), triple=baseline.triple)
    target = named_target(baseline.triple, cpu)
    if target.has_masks:
        return dataclasses.replace(target, level2_bytes=_LEVEL2_BYTES_WITH_AVX512)
    return target


def _with_features(target: Target, changes: str) -> Target:
    """An extension comes and goes with those that every CPU which has it also has."""
    processors = PROCESSORS[target.architecture].values()

    def implied(feature: str) -> frozenset[str]:
        having = [features for features in processors if feature in features]
        return frozenset.intersection(*having) if having else frozenset()

    features, least = target.features, frozenset.intersection(*processors)
    for sign, name in _changes(changes):
        if sign == "+":
            features |= implied(name)
        elif name in least:
            raise Error(f"all code for {target.architecture} needs {name}")
        else:
            features -= {other for other in features if name in implied(other)}
    return dataclasses.replace(target, features=features)


def _changes(text: str) -> Iterator[tuple[str, str]]:
    for change in filter(None, map(str.strip, text.split(","))):
        if change[0] not in "+-":
            raise Error(f"a feature starts with + or -, as in +avx2, but {change!r} does not")
        yield change[0], change[1:]
