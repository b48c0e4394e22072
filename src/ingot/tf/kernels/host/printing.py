"""`tf.print`. Code that is built ahead of time has no Python to print with, and leaves it out."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable

import numpy as np

from ingot.errors import UnsupportedError
from ingot.tf.context import Context
from ingot.tf.host import deferred
from ingot.tf.host.showing import show_leading
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue

_STREAMS = ("stdout", "stderr", "log(info)", "log(warning)", "log(error)")


def _print(context: Context, stream: str, text: Callable[..., bytes], *inputs: EdgeValue) -> None:
    def write(*arrays: np.ndarray) -> tuple[()]:
        file = sys.stdout if stream == "stdout" else sys.stderr
        print(text(*arrays).decode(errors="backslashreplace"), end="", file=file, flush=True)
        return ()

    if context.translator.runner is not None:
        context.on_host(write, *(deferred.computed(context.translator, x) for x in inputs))


@kernel("PrintV2")
def print_text(
    context: Context, text: EdgeValue, *, output_stream: str = "stderr", end: bytes = b"\n"
) -> None:
    if output_stream not in _STREAMS:
        raise UnsupportedError(f"a model may print to stdout or stderr, but not to {output_stream}")
    _print(context, output_stream, lambda array: array.item() + end, text)


@kernel("Print")
def print_tensors(
    context: Context,
    x: Unread,
    data: list[EdgeValue],
    *,
    message: bytes = b"",
    first_n: int = -1,
    summarize: int = 3,
) -> list[object]:
    counter = itertools.count()

    def text(*arrays: np.ndarray) -> bytes:
        if 0 <= first_n <= next(counter):
            return b""
        return message + b"".join(b"[%s]" % show_leading(x, summarize) for x in arrays) + b"\n"

    _print(context, "stderr", text, *data)
    return [x]
