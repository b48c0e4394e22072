"""Packages a shared library as a wheel that needs only NumPy."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import keyword
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from ingot.aot.model import Model, Signature
from ingot.aot.names import is_identifier
from ingot.cpu.target import Target
from ingot.errors import Error
from ingot.hlo import DType, bf16

DEFAULT_THREADS = 8

_COPIED = ("aot.binding", "errors", "lazy", "quotas", "runtime.inputs")
_PLATFORMS = {
    r"(x86_64|amd64)-\w+-linux(-gnu|-musl)?": "linux_x86_64",
    r"(aarch64|arm64)-\w+-linux(-gnu|-musl)?": "linux_aarch64",
    r"(x86_64|amd64)-apple-(darwin|macos).*": "macosx_10_15_x86_64",
    r"(aarch64|arm64)-apple-(darwin|macos).*": "macosx_11_0_arm64",
    r"(x86_64|amd64)-\w+-windows.*": "win_amd64",
    r"(aarch64|arm64)-\w+-windows.*": "win_arm64",
}

_INIT = '''"""A model that ingot built. `load()` gives its signatures and its variables."""

import os

from ._binding import Library, Model
from ._errors import Error

__all__ = ["Error", "Model", "load"]

_library = Library(os.path.join(os.path.dirname(__file__), {file!r}), {name!r})


def load(*, threads=None):
    """A model with its variables as they were built. By default it uses every CPU that it may."""
    return Model(_library, threads)
'''

_STUB = """from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

class Error(Exception): ...

class _Variables(Mapping[str, NDArray[Any]]):
    def __getitem__(self, name: str) -> NDArray[Any]: ...
    def __setitem__(self, name: str, value: ArrayLike) -> None: ...
    def __iter__(self) -> Any: ...
    def __len__(self) -> int: ...

{functions}
_Signatures = TypedDict("_Signatures", {{{signatures}}})

class Model:
    signatures: _Signatures
    variables: _Variables
    def clone(self) -> Model: ...

def load(*, threads: int | None = None) -> Model: ...
"""


class Wheel:
    """Its name and its platform are checked before anything is compiled."""

    def __init__(self, module: str, target: Target, version: str | None) -> None:
        is_taken = module in sys.stdlib_module_names or module == "numpy"
        if keyword.iskeyword(module) or is_taken or not module.strip("_"):
            raise Error(f"a module cannot be named {module!r}")
        if version is not None and not re.fullmatch(r"\d+(\.\d+)*", version, re.ASCII):
            raise Error(f"the version must be numbers with dots between, not {version!r}")
        tags = [tag for triple, tag in _PLATFORMS.items() if re.fullmatch(triple, target.triple)]
        if not tags:
            raise Error(f"a wheel is for Linux, macOS or Windows, not {target.triple}")
        self._module, self._version, self._tag = module, version, f"py3-none-{tags[0]}"

    def pack(self, model: Model, file_name: str, library: bytes) -> tuple[str, bytes]:
        """The wheel's name and contents."""
        package = {
            "__init__.py": _INIT.format(file=file_name, name=self._module).encode(),
            "__init__.pyi": _stub(model).encode(),
            "py.typed": b"",
            file_name: library,
            **dict(_copies()),
        }
        files = {f"{self._module}/{name}": contents for name, contents in package.items()}
        digests = {name: hashlib.sha256(contents).digest() for name, contents in files.items()}
        # pip keeps what is installed if the version is the same, so each model has its own.
        version = (
            self._version or f"0+m{hashlib.sha256(b''.join(digests.values())).hexdigest()[:12]}"
        )
        project = re.sub("_+", "_", self._module.strip("_").lower())
        info = f"{project}-{version}.dist-info"
        needs = ["numpy>=1.24", *["ml-dtypes"] * (bf16 in _dtypes(model))]
        files[f"{info}/METADATA"] = (
            f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\nRequires-Python: >=3.10\n"
            + "".join(f"Requires-Dist: {need}\n" for need in needs)
        ).encode()
        files[f"{info}/WHEEL"] = (
            f"Wheel-Version: 1.0\nGenerator: ingot\nRoot-Is-Purelib: false\nTag: {self._tag}\n"
        ).encode()
        files[f"{info}/RECORD"] = _record(files, digests, f"{info}/RECORD")
        return f"{project}-{version}-{self._tag}.whl", _archive(files)


def _copies() -> Iterator[tuple[str, bytes]]:
    """Ingot's own modules, side by side, which import each other by their new names."""
    imports = re.compile(rf"^from ingot\.({'|'.join(map(re.escape, _COPIED))}) ", re.MULTILINE)
    for module in _COPIED:
        source = Path(__file__).parents[1].joinpath(*module.split(".")).with_suffix(".py")
        text = imports.sub(lambda x: f"from ._{x[1].split('.')[-1]} ", source.read_text("utf-8"))
        yield f"_{source.name}", text.encode()


def _dtypes(model: Model) -> set[DType]:
    ports = (port for x in model.signatures for port in (*x.inputs, *x.outputs))
    return {x.type.dtype for x in ports} | {x.type.dtype for x in model.variables}


def _stub(model: Model) -> str:
    functions = (_function_stub(number, x) for number, x in enumerate(model.signatures))
    signatures = (f"{x.name!a}: _Function{number}" for number, x in enumerate(model.signatures))
    return _STUB.format(functions="\n".join(functions), signatures=", ".join(signatures))


def _function_stub(number: int, signature: Signature) -> str:
    names = signature.positions or [port.name for port in signature.inputs]
    parameters = ["*arguments: ArrayLike", "**named: ArrayLike"]
    if all(is_identifier(name) and not keyword.iskeyword(name) for name in names):
        optional = {port.name for port in signature.inputs if port.default is not None}
        parameters = ["*"] if names and not signature.positions else []
        for name in names:  # A parameter with no default cannot follow one that has one.
            is_optional = name in optional and (
                not signature.positions or optional.issuperset(names[names.index(name) :])
            )
            parameters.append(f"{name}: ArrayLike{' = ...' * is_optional}")
    arrays = [_array_type(port.type.dtype) for port in signature.outputs]
    result = f"tuple[{', '.join(arrays) or '()'}]"
    if signature.has_named_outputs:
        fields = ", ".join(f"{x.name!a}: {array}" for x, array in zip(signature.outputs, arrays))
        result = f'TypedDict("_Results{number}", {{{fields}}})'
    return (
        f"_Results{number} = {result}\n\nclass _Function{number}:\n"
        f"    def __call__({', '.join(['_self', '/', *parameters])}) -> _Results{number}: ...\n"
    )


def _array_type(dtype: DType) -> str:
    element = {"bool": "np.bool_", "bfloat16": "Any"}.get(dtype.numpy_name)
    return f"NDArray[{element or f'np.{dtype.numpy_name}'}]"


def _record(files: Mapping[str, bytes], known: Mapping[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for name, contents in files.items():
        digest = base64.urlsafe_b64encode(known.get(name) or hashlib.sha256(contents).digest())
        writer.writerow([name, f"sha256={digest.decode().rstrip('=')}", len(contents)])
    writer.writerow([own_name, "", ""])
    return text.getvalue().encode()


def _archive(files: Mapping[str, bytes]) -> bytes:
    """Weights hardly compress, so nothing is. Every file has the same date."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, contents in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, contents)
    return buffer.getvalue()
