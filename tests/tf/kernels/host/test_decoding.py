import gzip
import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from exporting import strings
from op_tables import below, floats
from oracle import Pair, assert_both_fail, assert_matches
from PIL import Image

import ingot
from ingot.api.session import Session

FILE = tf.TensorSpec([], tf.string)
NOISE = below(256, 21, 35, 4, dtype="uint8")


def saved(kind, mode="RGB", pixels=NOISE, **options):
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), kind, **options)
    return np.array(file.getvalue(), object)


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png(depth, colour_type, *chunks):
    """Random samples, of the kinds that Pillow cannot write too."""
    samples = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour_type]
    rows = below(256, 9, 1 + depth * samples, dtype="uint8")
    rows[0], rows[:, 0] = 0, 0
    header = chunk(b"IHDR", struct.pack(">IIBBxxx", 8, 9, depth, colour_type))
    palette = chunk(b"PLTE", NOISE.tobytes()[: 3 << depth]) if colour_type == 3 else b""
    ending = chunk(b"IDAT", zlib.compress(rows.tobytes())) + chunk(b"IEND", b"")
    return np.array(b"\x89PNG\r\n\x1a\n" + header + palette + b"".join(chunks) + ending, object)


def animation(kind, **options):
    frames = [NOISE.copy() for _ in range(3)]
    for number, frame in enumerate(frames):
        frame[..., 3] = (frame[..., 3] > 90) * 255
        frame[3:9, 4 * number : 20] = 70 * number
    others = list(map(Image.fromarray, frames[1:]))
    return saved(kind, "RGBA", frames[0], save_all=True, append_images=others, **options)


DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 4, 8), 4: (8, 16), 6: (8, 16)}
PNGS = [png(depth, colour) for colour, depths in DEPTHS.items() for depth in depths]
PNGS += [png(depth, 0, chunk(b"tRNS", b"\0\1")) for depth in DEPTHS[0]]
PNGS += [png(depth, 2, chunk(b"tRNS", bytes(6))) for depth in DEPTHS[2]]
PNGS += [png(4, 3, chunk(b"tRNS", b"\1\2\3")), png(8, 2, chunk(b"sRGB", b"\0"))]
PNGS += [png(8, 6, chunk(b"gAMA", struct.pack(">I", 55555)))]
JPEGS = [saved("JPEG", subsampling=level) for level in (0, 1, 2)]
JPEGS += [saved("JPEG", "L"), saved("JPEG", "CMYK"), saved("JPEG", progressive=True)]
JPEGS += [saved("JPEG", pixels=NOISE[:1, :3])]
OTHERS = [saved("BMP", mode) for mode in ("RGB", "RGBA", "L", "P", "1")]
OTHERS += [saved("GIF"), saved("GIF", "L"), *(animation("GIF", disposal=way) for way in (1, 2, 3))]
OTHERS += [saved("WebP"), saved("WebP", "RGBA", lossless=True), animation("WebP")]
DAMAGED = [np.array(file.item()[:-150], object) for file in (JPEGS[0], OTHERS[0], OTHERS[5])]
DAMAGED += [np.array(data, object) for data in (b"", b"text", b"BM", PNGS[6].item()[:70])]


def assert_decodes_alike(function, files):
    pair = Pair(function, FILE)
    for number, file in enumerate(files):
        try:
            expected = pair.expected(file)
        except tf.errors.OpError:
            with pytest.raises(ingot.Error):
                pair.compiled(file)
            continue
        for actual, wanted in zip(pair.compiled(file), expected, strict=True):
            wanted = wanted.astype(object) if wanted.dtype.kind == "S" else wanted
            np.testing.assert_array_equal(actual, wanted, f"file {number}", strict=True)


@pytest.mark.parametrize("channels", [0, 1, 3, 4])
@pytest.mark.parametrize("dtype", [tf.uint8, tf.uint16, tf.float32], ids=lambda x: x.name)
def test_every_kind_of_picture_gives_tensorflows_pixels(channels, dtype):
    files = PNGS + JPEGS + (OTHERS if dtype == tf.uint8 else OTHERS[:-3]) + DAMAGED
    decode = tf.raw_ops.DecodeImage
    assert_decodes_alike(lambda x: decode(contents=x, channels=channels, dtype=dtype), files)


DECODERS = {
    "first frame": lambda x: tf.io.decode_image(x, expand_animations=False),
    "gif": tf.io.decode_gif,
    "png": tf.io.decode_png,
    "bmp": tf.io.decode_bmp,
    "accurate": lambda x: tf.io.decode_jpeg(x, dct_method="INTEGER_ACCURATE"),
    "plain upscaling": lambda x: tf.io.decode_jpeg(x, fancy_upscaling=False),
    "smaller": lambda x: [tf.io.decode_jpeg(x, ratio=ratio) for ratio in (2, 4, 8)],
    "cropped": lambda x: tf.io.decode_and_crop_jpeg(x, [3, 17, 9, 12]),
    "shape": tf.io.extract_jpeg_shape,
}


@pytest.mark.parametrize("function", DECODERS.values(), ids=DECODERS)
def test_each_decoder_takes_its_options_and_its_formats(function):
    assert_decodes_alike(function, [*JPEGS[:-1], PNGS[5], *OTHERS[:-3], *DAMAGED[1:]])


def test_a_picture_past_the_limit_is_refused_from_its_header():
    header = chunk(b"IHDR", struct.pack(">IIBBxxx", 20_000, 20_000, 8, 2))
    with pytest.raises(ingot.Error, match="20000 by 20000, but may have 134,217,728 pixels"):
        Pair(tf.io.decode_png, FILE).compiled(PNGS[5].item()[:8] + header + PNGS[5].item()[33:])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bilinear", "nearest", "area"])
def test_files_of_new_sizes_compile_nothing(method, monkeypatch):
    def prepare(file):
        pixels = tf.io.decode_image(file, 3, expand_animations=False)
        pixels = tf.image.central_crop(tf.image.convert_image_dtype(pixels, tf.float32), 0.8)
        older = tf.raw_ops.ResizeBicubic(images=pixels[None], size=(8, 6))[0]
        return tf.cast(tf.image.resize(pixels, (8, 6), method), tf.float32) * older

    pair = Pair(lambda x: tf.map_fn(prepare, x, tf.float32) - 1, tf.TensorSpec([None], tf.string))
    pair.assert_matches(np.stack([JPEGS[0], PNGS[5]]))
    monkeypatch.setattr(Session, "compile_once", None)
    pair.assert_matches(np.stack([saved("PNG", pixels=NOISE[:n, : n + 3]) for n in (5, 13)]))


def test_sound_gives_tensorflows_samples():
    def recode(audio):
        file = tf.audio.encode_wav(audio, 8000)
        sizes = (-1, -1), (1, 20), (3, 70)
        return file, [tf.audio.decode_wav(file, *size) for size in sizes]

    [file, *_] = assert_matches(recode, floats(50, 2), tolerance=0)
    for data in (
        file.item()[:-3],
        file.item()[:30],
        b"",
        file.item().replace(b"\x10\0data", b"\x08\0data"),
    ):
        assert_both_fail(tf.audio.decode_wav, np.array(data, object), match="WAV")


def test_bytes_decode_as_in_tensorflow():
    def decode(x):
        kinds = tf.uint8, tf.int16, tf.float32, tf.complex64
        raw = [tf.io.decode_raw(x, kind, order) for kind in kinds for order in (True, False)]
        padded = [tf.io.decode_raw(x, tf.int16, False, size) for size in (2, 12)]
        encoded = [tf.io.encode_base64(x, pad) for pad in (True, False)]
        return raw, padded, encoded, list(map(tf.io.decode_base64, encoded))

    assert_matches(decode, strings([b"a?~>bcde", b"\xfb\xffABCDEF"]))
    texts = b"", b"=", b"A", b"AA=", b"AQ==", b"A===", b"AQQ=", b"a+b/", b"AB\n", b"AA==AAAA"
    assert_decodes_alike(tf.io.decode_base64, [np.array(text, object) for text in texts])
    assert_both_fail(tf.io.decode_raw, strings(["ab", "c"]), tf.uint8, match="one length")
    for kind, compress in [("GZIP", gzip.compress), ("ZLIB", zlib.compress)]:
        files = [np.array(data, object) for data in (compress(b"abc" * 99), b"", b"not so at all")]
        assert_decodes_alike(lambda x, kind=kind: tf.io.decode_compressed(x, kind), files)
