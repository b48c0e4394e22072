"""Compiles a module of JAX's, and makes an executable of XLA's that runs the code."""

from __future__ import annotations

import ctypes
import dataclasses
import secrets
import signal
import threading
import weakref
from typing import Any

import jax

from ingot import hlo
from ingot.hlo import ArrayType, Computation, Program, ops
from ingot.jax import stubs
from ingot.jax.handler import HANDLER, compile_handler
from ingot.jax.internals import Request
from ingot.jax.records import Loaded, Shared
from ingot.jax.sites import Sites
from ingot.passes.invariance import with_parameters
from ingot.runtime.image import Image, image_of
from ingot.runtime.loader import Library, Linked
from ingot.runtime.options import Options
from ingot.runtime.pool import shared_pool
from ingot.runtime.resident import Resident
from ingot.runtime.weights import Weights


class _Handler:
    def __init__(self, code: Linked) -> None:
        self.shared = Shared(nonce=secrets.randbits(63), main_thread=threading.main_thread().ident)
        self.records: list[Loaded] = []
        imports = {"shared": ctypes.addressof(self.shared)}
        self.library = Library(code, imports)
        function = ctypes.CFUNCTYPE(None)(self.library.addresses[HANDLER])
        stages = dict.fromkeys(["instantiate", "execute"], jax.ffi.pycapsule(function))
        jax.ffi.register_ffi_target(HANDLER, stages, platform="cpu")


_handler = Resident("JAX's handler", lambda: compile_handler, _Handler)


class _Code:
    """Owns all that a record points to. XLA holds it as a callback, which nothing calls."""

    def __init__(self, image: Image, sites: Sites, options: Options) -> None:
        assert image.sequel is None, "only small updates are split off"
        handler = _handler(options.cache)
        self._library = Library(image.code, handler.library.addresses)
        self._sites, self._weights = sites, Weights(image.prepare, ())
        self._weights.refresh()
        record = Loaded(
            entry=self._library.addresses[image.entry],
            weights=self._weights.record.addresses,
            pool=shared_pool(options.cache).address if image.is_threaded else None,
            workspace_bytes=image.workspace_bytes,
            is_cancellable=image.is_cancellable and _does_ctrl_c_raise(),
            sites=sites.table(),
            site_count=len(sites),
        )
        handler.records.append(record)
        weakref.finalize(self, setattr, record, "entry", None).atexit = False
        self.words = handler.shared.nonce, ctypes.addressof(record)

    def __call__(self) -> None:
        pass


def _does_ctrl_c_raise() -> bool:
    """A program with its own handler expects a call to finish."""
    return signal.getsignal(signal.SIGINT) is signal.default_int_handler


def load(request: Request, computation: Computation, options: Options) -> Any:
    """XLA's executable for a request whose module has been read as `computation`."""
    module, sites = request.module, Sites(request.module.context)
    computation = sites.link(computation)
    results = [computation.root] if stubs.has_one_result(module) else list(computation.root)
    wiring = stubs.wiring_of(module, computation.parameter_types, [x.type for x in results])
    program = _rewired(computation, results, wiring)
    code = _Code(image_of(program, len(program.updates), options), sites, options)
    return request.load(stubs.stub(module, wiring, HANDLER, code.words), code)


def _rewired(computation: Computation, results: list[hlo.Value], wiring: stubs.Wiring) -> Program:
    ordered = [computation.parameters[number] for number in wiring.arguments]
    arrays = [x for x in ordered if isinstance(x.type, ArrayType)]
    new = {x: ops.Parameter(number, x.type) for number, x in enumerate(arrays)}
    replaced = dict.fromkeys(ordered, hlo.make_tuple([])) | new
    root = hlo.make_tuple(hlo.leaves(hlo.make_tuple(results[at] for at in wiring.results)))
    rooted = dataclasses.replace(computation, root=root)
    updates = tuple(range(len(arrays) - len(wiring.updates), len(arrays)))
    return Program(with_parameters(rooted, list(new.values()), replaced), updates=updates)
