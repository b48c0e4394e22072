"""Links object code into this process."""

from __future__ import annotations

import ctypes
import mmap
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

from ingot.background import Background
from ingot.errors import Error
from ingot.runtime import locks
from ingot.runtime.cache import Cache

Loaded = TypeVar("Loaded")
_NO_CACHE = Cache(None)

# A finaliser can run on any thread at any moment, so it only leaves the unloading for later.
_unused: list[tuple[Any, Any]] = []


class Library:
    """Loaded code, whose addresses are valid while this object lives."""

    def __init__(
        self,
        object_code: bytes | Sequence[bytes],
        exports: Sequence[str],
        imports: Mapping[str, int] | None = None,
    ) -> None:
        import llvmlite.binding as llvm

        _require_executable_memory()
        builder = llvm.JITLibraryBuilder().add_current_process()
        for part in [object_code] if isinstance(object_code, bytes) else object_code:
            builder.add_object_img(part)
        for name in exports:
            builder.export_symbol(name)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        with locks.compiling:
            while _unused:
                for resource in _unused.pop():
                    resource.close()
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            # A linker never frees the tables of a library that it unloads, so each gets its own.
            # JITLink keeps an object's sections together. The older linker maps each on its own,
            # and aborts the process if two land too far apart for a relative address.
            linker = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
            try:
                tracker = builder.link(linker, "library")
            except RuntimeError as error:
                raise Error(f"cannot load the generated code: {error}") from None
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        weakref.finalize(self, _unused.append, (tracker, linker)).atexit = False


def _require_executable_memory() -> None:
    """LLVM aborts the process if the system refuses to make what it has written executable."""
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    with mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as page:
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        if protect(address, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC):
            raise Error(
                "this process may not make memory executable, which generated code needs\n"
                "hint: lift the rule, such as systemd's MemoryDenyWriteExecute=yes, or make a"
                " shared library elsewhere with `ingot build --kind shared`"
            )


class Resident(Generic[Loaded]):
    """Support code that a process loads once and for good, from the disk cache if that has it.

    `builder` imports whatever is needed to make the object code, and gives what makes it.
    """

    def __init__(
        self, name: str, builder: Callable[[], Callable[[], bytes]], load: Callable[[bytes], Loaded]
    ) -> None:
        self._name, self._builder, self._load = name, builder, load
        self._building: Background[Callable[[], bytes], bytes] | None = None
        self._object_code = b""
        self._folders: set[Path | None] = set()

    def __call__(self, cache: Cache = _NO_CACHE) -> Loaded:
        if cache.folder not in self._folders:
            with locks.compiling:
                stored = cache.get(self._name)
                if not self._object_code:
                    object_code = stored or self._build()
                    self._loaded = self._load(object_code)
                    self._object_code = object_code
                    # Threads may be running this code until the very end of the process.
                    ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._loaded))
                if stored is None:
                    cache.put(self._name, self._object_code)
                self._folders |= {cache.folder, None}
        return self._loaded

    def _build(self) -> bytes:
        return self._building.results()[0] if self._building else self._builder()()

    @contextmanager
    def loading(self, cache: Cache) -> Iterator[None]:
        """Load it by the end of a block. If it must be built, another thread does so meanwhile."""
        with locks.compiling, Background[Callable[[], bytes], bytes](operator.call) as building:
            if not (self._object_code or self._building or cache.get(self._name)):
                building.add([self._builder()])
                self._building = building
            try:
                yield
                self(cache)
            finally:
                if self._building is building:
                    self._building = None
