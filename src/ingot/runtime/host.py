"""Recognises a kind of machine without LLVM, whose library is slow to load."""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np

_FEATURE_FIELDS = {"flags", "Features"}
_MODEL_FIELDS = {"vendor_id", "cpu family", "model", "stepping", "CPU implementer", "CPU part"}


def cpu_signature(cpuinfo: Path = Path("/proc/cpuinfo")) -> str | None:
    """Equal only for CPUs of one model with the same features. None if the system does not say.

    An emulator shows the file of the machine under it, but NumPy has asked the CPU itself.
    """
    try:
        with cpuinfo.open(errors="replace") as file:
            lines = [line.partition(":") for line in itertools.takewhile(str.strip, file)]
    except OSError:
        return None
    fields = {name.strip(): value.strip() for name, _, value in lines}
    if _FEATURE_FIELDS.isdisjoint(fields):
        return None
    stated = [fields.get(name) for name in sorted(_FEATURE_FIELDS | _MODEL_FIELDS)]
    return repr((stated, np._core._multiarray_umath.__cpu_features__))  # type: ignore[attr-defined]
