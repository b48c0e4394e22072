"""`ingot.build`: a model as a header and an object or a library, or as a wheel."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ingot import hlo
from ingot.aot import freezing, targets, wheels
from ingot.aot.c_header import c_header
from ingot.aot.libraries import SUFFIXES, package
from ingot.aot.model import Model
from ingot.aot.names import as_word, is_identifier
from ingot.aot.objects import Object, Report, check_threads, make_object
from ingot.aot.outputs import write_files
from ingot.aot.shapes import InputShapes, PartialShape
from ingot.api import models
from ingot.api.functions import GraphFunction
from ingot.errors import Error
from ingot.precision import FLOAT32, Precision

Source = str | os.PathLike[str] | models.Model | GraphFunction | hlo.Computation

KINDS = (*SUFFIXES, "python")


@dataclass(frozen=True)
class Build:
    header: Path | None
    """A wheel has none."""
    library: Path
    """The object, the library or the wheel."""
    functions: tuple[str, ...]
    """The C function of each signature."""
    cpus: tuple[str, ...]
    workspace_bytes: int | None
    """None if it depends on the sizes of a call."""
    weight_bytes: int


def build(
    model: Source | Callable[..., object],
    prefix: str | os.PathLike[str],
    *,
    arguments: Sequence[object] | None = None,
    kind: str = "object",
    name: str | None = None,
    signatures: str | Iterable[str] = (),
    shapes: Mapping[str, PartialShape] | None = None,
    batch: int | None = None,
    feed_variables: freezing.Fed = (),
    custom_calls: str | Iterable[str] = (),
    precision: str | None = None,
    keep_float32: str | Iterable[str] = (),
    target: str | None = None,
    cpu: str | Iterable[str] = (),
    threads: int | None = None,
    linker: str | None = None,
    version: str | None = None,
    report: Report = lambda step: None,
) -> Build:
    """Write `prefix`.h, and an "object", a "static" library or a "shared" one beside it.

    The kind "python" writes only a wheel, whose module is named by the end of `prefix`.

    `model` is a SavedModel's folder, what `load` or `load_graph` returned, one signature, a
    computation, or a JAX function with examples of its `arguments`. The other keywords are the
    flags of `ingot build`.
    """
    if kind not in KINDS:
        raise Error(f"the kind must be one of {', '.join(KINDS)}, not {kind!r}")
    name = _c_name(os.fspath(prefix), name)
    narrow = _precision(model, precision, keep_float32)
    variants = targets.variants(target, _listed(cpu), precision=narrow.name)
    wheel = wheels.Wheel(name, variants[0], version) if kind == "python" else None
    if version is not None and not wheel:
        raise Error("only a wheel has a version")
    if threads is None:
        threads = wheels.DEFAULT_THREADS if wheel and targets.has_posix_threads(variants[0]) else 1
    check_threads(threads, variants[0])

    report("Translating")
    if arguments is not None:
        from ingot.jax.exporting import computation_of  # It needs JAX.

        model = computation_of(model, arguments)
    sizes = InputShapes(shapes or {}, batch)
    architecture = variants[0].architecture
    frozen = _freeze(model, _listed(signatures), sizes, feed_variables, architecture, not wheel)
    built = make_object(frozen, name, variants, threads, report, is_typed=True, precision=narrow)
    # A model could otherwise have the linker bind it to any function of the program, or of libc.
    if refused := sorted(set(built.custom_calls).difference(_listed(custom_calls))):
        flags = " ".join(f"--custom-call {call}" for call in refused)
        raise Error(f"the model calls native code: {', '.join(refused)}\nhint: allow it: {flags}")

    if wheel:
        header, library = None, _write_wheel(built, Path(prefix).parent, wheel, linker)
    else:
        header, library = _write_library(built, os.fspath(prefix), kind, linker)
    cpus = tuple(variant.cpu for variant in variants)
    functions = tuple(built.symbols.runs)
    return Build(header, library, functions, cpus, built.workspace_bytes, built.weight_bytes)


def _write_library(built: Object, prefix: str, kind: str, linker: str | None) -> tuple[Path, Path]:
    suffix = SUFFIXES[kind][targets.system_of(built.variants[0])]
    header, library = (Path(prefix + ending) for ending in (".h", suffix))
    contents = package(built, kind, library.name, linker)
    write_files([(library, contents), (header, c_header(built).encode())])
    return header, library


def _write_wheel(built: Object, folder: Path, wheel: wheels.Wheel, linker: str | None) -> Path:
    library = f"lib{built.symbols.name}{SUFFIXES['shared'][targets.system_of(built.variants[0])]}"
    name, contents = wheel.pack(
        built.model, library, bytes(package(built, "shared", library, linker))
    )
    write_files([(folder / name, contents)])
    return folder / name


def _precision(model: object, name: str | None, keep_float32: str | Iterable[str]) -> Precision:
    """By default, a model that is already loaded is built in its own precision."""
    if name is None and isinstance(model, models.Model | GraphFunction):
        own = model.session.options.precision
        return Precision.of(own.name, keep_float32 or own.keep_float32)
    return Precision.of(FLOAT32.name if name is None else name, keep_float32)


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _c_name(prefix: str, name: str | None) -> str:
    stem = os.path.basename(prefix)
    if stem in ("", ".", ".."):
        raise Error(f"the prefix must end with a name for the files, as in {Path(prefix, 'model')}")
    if name is None:
        return as_word(stem) if stem[0].isascii() and stem[0].isalpha() else f"m{as_word(stem)}"
    if not is_identifier(name):
        raise Error(f"the name must be an identifier of C, not {name!r}")
    return name


def _freeze(
    source: object,
    signatures: list[str],
    shapes: InputShapes,
    fed: freezing.Fed,
    architecture: str,
    is_for_c: bool,
) -> Model:
    if isinstance(source, str | os.PathLike):
        source = models.load(source, threads=1, cpu="", cache_dir="")
    if isinstance(source, models.Model):
        names = signatures or ([_only_signature(source)] if is_for_c else list(source.signatures))
        if not names:
            raise Error("the model has no signatures")
        return freezing.freeze(
            {name: source.signatures[name] for name in names}, shapes, fed, architecture, is_for_c
        )
    if signatures:
        raise Error("only a SavedModel has signatures to choose from")
    if isinstance(source, GraphFunction):
        return freezing.freeze(
            {freezing.DEFAULT_SIGNATURE: source}, shapes, fed, architecture, is_for_c
        )
    if not isinstance(source, hlo.Computation):
        raise Error(
            f"expected a model, a signature, a graph or a computation, not {source!r}\n"
            "hint: a JAX function needs examples of its arguments, as in arguments=(x, y)"
        )
    if shapes != InputShapes() or fed:
        raise Error("a computation states its own shapes, and has no variables")
    return freezing.freeze_computation(source)


def _only_signature(model: models.Model) -> str:
    names = list(model.signatures)
    if len(names) == 1:
        return names[0]
    if freezing.DEFAULT_SIGNATURE not in names:
        raise Error(f"the model's signatures are {names}\nhint: choose some with --signature")
    return freezing.DEFAULT_SIGNATURE
