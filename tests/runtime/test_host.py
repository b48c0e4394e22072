import numpy as np
import pytest

from ingot.runtime.host import cpu_signature

CORE = "processor\t: 0\nmodel\t\t: 2\ncpu MHz\t\t: 2600.0\nflags\t\t: sse avx\n\n"


@pytest.fixture
def signature_of(tmp_path):
    def signature(text):
        (tmp_path / "cpuinfo").write_text(text)
        return cpu_signature(tmp_path / "cpuinfo")

    return signature


def test_the_model_and_the_features_count_but_not_the_clock(signature_of):
    assert signature_of(CORE) == signature_of(CORE.replace("2600", "3100") * 2)
    assert signature_of(CORE) != signature_of(CORE.replace(" avx", ""))
    assert signature_of(CORE) != signature_of(CORE.replace(": 2\n", ": 3\n"))


def test_an_emulator_differs_from_the_machine_whose_file_it_shows(signature_of, monkeypatch):
    native = signature_of(CORE)
    monkeypatch.setattr(np._core._multiarray_umath, "__cpu_features__", {"AVX": False})
    assert signature_of(CORE) != native


def test_a_system_that_lists_no_features_has_no_signature(signature_of, tmp_path):
    assert signature_of("processor\t: 0\nmodel\t: 2\n") is None
    assert cpu_signature(tmp_path / "absent") is None
