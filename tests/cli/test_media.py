import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

PIXELS = np.arange(0, 240, 8, dtype=np.uint8).reshape(2, 5, 3)
GREY = PIXELS[..., 0]


def result(ingot, *words, **options):
    (values,) = ingot("run", *words, "--json", **options).values()
    return np.array(values)


@pytest.mark.parametrize(
    ("shape", "name", "saved", "expected"),
    [
        ((None, 2, 5, 3), "in.png", PIXELS, PIXELS[None]),
        ((None, None, 3), "in.bmp", PIXELS, PIXELS),
        ((1, 3, 2, 5), "in.png", PIXELS, PIXELS.transpose(2, 0, 1)[None]),
        ((None, 2, 5), "in.gif", GREY, GREY[None]),
        ((None, 2, 5, 3), "in.png", GREY, np.dstack([GREY] * 3)[None]),
        ((None, 4, 6, 1), "in.jpg", np.full((9, 9), 77, np.uint8), np.full((1, 4, 6, 1), 77)),
    ],
)
def test_a_picture_takes_the_inputs_layout_and_size(ingot, same, shape, name, saved, expected):
    Image.fromarray(saved).save(name)
    assert result(ingot, same(x=("FLOAT", *shape)), name).tolist() == expected.tolist()


def test_pictures_are_scaled_and_stacked(ingot, same):
    Image.fromarray(PIXELS).save("a.png")
    Image.fromarray(~PIXELS).save("b.png")
    model = same(x=("FLOAT", None, 2, 5, 3))
    scaled = result(ingot, model, "a.png", "b.png", "--pixel-range", -1, 1)
    np.testing.assert_allclose(scaled, np.stack([PIXELS, ~PIXELS]) / 127.5 - 1, atol=1e-6)
    assert "0 to 255" in ingot("run", model, "a.png")


def test_a_file_that_cannot_serve_gets_a_message(ingot, same):
    Image.fromarray(PIXELS).save("in.png")
    assert "is a picture, but" in ingot("run", same(x=("FLOAT", None, 30)), "in.png", code=2)
    Path("cut.png").write_bytes(Path("in.png").read_bytes()[:45])
    Path("in.xlsx").write_bytes(b"PK\3\4")
    model = same(x=("FLOAT", None, 2, 5, 3))
    assert "cut.png: the PNG file cannot be decoded" in ingot("run", model, "cut.png", code=2)
    assert "save in.xlsx as CSV" in ingot("run", model, "in.xlsx", code=2)


@pytest.mark.parametrize(
    ("port", "expected"),
    [
        (("FLOAT", None), [0.375, -0.5]),
        (("FLOAT", None, None), [[0.375, -0.5]]),
        (("FLOAT", None, 1), [[0.375], [-0.5]]),
        (("INT16", None, None, 2), [[[16384, 8192], [-32768, 0]]]),
    ],
)
def test_a_recording_takes_the_inputs_channels_and_type(ingot, same, port, expected):
    with wave.open("in.wav", "wb") as file:
        file.setparams((2, 2, 8000, 2, "NONE", ""))
        file.writeframes(np.int16([16384, 8192, -32768, 0]).tobytes())
    assert result(ingot, same(x=port), "in.wav").tolist() == expected


def test_an_input_of_strings_gets_a_files_bytes(ingot, same):
    Path("a.txt").write_text("[1]\n")
    Path("b.json").write_text('["b"]')
    model = same(x=("STRING", None))
    assert result(ingot, model, "a.txt", "@b.json").tolist() == ["[1]\n", '["b"]']
    assert result(ingot, model, "b.json").tolist() == ["b"]
    assert result(ingot, model, "@-", input=b"\xff\0").tolist() == [{"b64": "/wA="}]


def test_a_missing_batch_axis_is_added(ingot, same):
    model = same(x=("FLOAT", None, 2))
    assert result(ingot, model, "[1, 2]").tolist() == [[1, 2]]
    assert "[?, 2], not [3]" in ingot("run", model, "[1, 2, 3]", code=2)
