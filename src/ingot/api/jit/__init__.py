"""Compiles live TensorFlow functions and Keras models. TensorFlow is imported on first use."""

from __future__ import annotations

import functools
import importlib.util
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ingot.errors import Error
from ingot.precision import Precision
from ingot.runtime.options import Options


def jit(
    target: Callable[..., Any] | None = None,
    /,
    *,
    input_signature: Sequence[Any] | None = None,
    reduce_retracing: bool = False,
    precision: str = "float32",
    keep_float32: str | Iterable[str] = (),
    threads: int | None = None,
    cpu: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Callable[..., Any]:
    """Compile a Keras model, a `tf.function`, a concrete function or a function of TensorFlow ops.

    The result takes and returns what `target` does, and uses the same variables. With no target,
    this gives a decorator. `input_signature` and `reduce_retracing` are as in `tf.function`.
    """
    if target is None:
        return functools.partial(
            jit,
            input_signature=input_signature,
            reduce_retracing=reduce_retracing,
            precision=precision,
            keep_float32=keep_float32,
            threads=threads,
            cpu=cpu,
            cache_dir=cache_dir,
        )
    if not callable(target):
        raise Error(f"ingot.jit takes a function or a model, not {target!r}; see also ingot.load")
    if importlib.util.find_spec("tensorflow") is None:
        raise Error("ingot.jit needs TensorFlow, which is not installed; ingot.load does not")
    from ingot.api.jit.function import Jitted, Tracing

    return Jitted(
        target,
        Options(threads, cpu, cache_dir, Precision.of(precision, keep_float32)),
        Tracing(input_signature, reduce_retracing),
    )
