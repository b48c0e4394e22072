import os
import signal

import pytest

# TensorFlow turns oneDNN on by CPU. Its own kernels are the oracle, and are the same everywhere.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

# A shell starts background jobs with Ctrl-C ignored, and some tests end their loops with it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def compilations(monkeypatch):
    """The programs that have been compiled from graphs since the test began."""
    from ingot.runtime import executable

    programs, build = [], executable.image_of

    def record(program, *arguments):
        programs.append(program)
        return build(program, *arguments)

    monkeypatch.setattr(executable, "image_of", record)
    return programs
