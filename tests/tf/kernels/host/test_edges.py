"""String ops on seeded awkward inputs. Each side must give the same answer, or both must fail."""

import itertools
import random

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from oracle import Pair

import ingot

pytestmark = pytest.mark.slow

S = tf.strings
PIECES = "a b A Z 0 , é É ß İ ı ſ Σ ς ǅ ﬁ 世 😀 \u0301 \ufffd \ufeff".encode().split()
PIECES += [bytes([x]) for x in b" \t\n\v\f\r\0\x1c\x7f\\\"'\x80\x85\xa0\xc3\xe4\xf0\xff"]
PIECES += b"\xe4\xb8|\xed\xa0\x80|\xc0\x80|\xf4\x90\x80\x80|\xc2\xa0|  |,,".split(b"|")
NUMERALS = b"0 1 9 00 + - . e E x 0x p f _ inf nan infinity 1e39 (1) 127".split()
NUMERALS += [b" ", b"\t", b"\0", b"\n", b"2147483648", b"9223372036854775808", b"\x1c"]
EXTREMES = b"""16777217.0000000001 16777218.9999999999 1e-46 7.1e-46 3.4028235677e38 nan(1) -0
    0x1.000001000001p0 0x1.00000100000000001p0 0x1p99999 1e400 -1e400 1e-400 4294967295
    18446744073709551615 1111111111111111111111111111111111111111"""
FLOATS = [0, -0.0, 1, 1.5, 2.5, 0.1, 1 / 3, 1234567, 123456792, 999999.5, 1e-5, 1e-4, 6e4, 1e22]
FLOATS += [np.inf, -np.inf, np.nan, -np.nan]


def texts(pieces, count=150, longest=6):
    draw = random.Random(count)
    return [b"".join(draw.choices(pieces, k=draw.randrange(longest))) for _ in range(count)]


def objects(*items):
    return np.array(items, object)


def differences(function, inputs):
    has_any_rank = len({arrays[0].ndim for arrays in inputs}) > 1
    pair = Pair(
        function,
        *(
            tf.TensorSpec(None if has_any_rank else [None] * x.ndim, tf.constant(x).dtype)
            for x in inputs[0]
        ),
    )
    for arrays in inputs:
        try:
            expected = [as_text(x) for x in pair.expected(*arrays)]
        except (tf.errors.OpError, UnicodeDecodeError):  # Its message may not be UTF-8.
            expected = ["an error"]
        try:
            actual = [as_text(x) for x in pair.compiled(*arrays)]
        except ingot.Error:
            actual = ["an error"]
        for at, (ours, theirs) in enumerate(zip(actual, expected)):
            if ours != theirs:
                yield f"result {at} of {[x.tolist() for x in arrays]!s:.80} is {ours}, not {theirs}"
                break


def as_text(array):
    return repr(array.tolist())


def assert_alike(function, inputs):
    inputs = [each if isinstance(each, tuple) else (each,) for each in inputs]
    assert not (found := list(differences(function, inputs))), "\n".join(found[:4])


ON_TEXT = {
    "case": lambda x: [f(x, code) for f in (S.lower, S.upper) for code in ("", "utf-8")],
    "strip": S.strip,
    "length": lambda x: S.length(x, unit="UTF8_CHAR"),
    "split": lambda x: [S.split(x, sep, n) for sep in ("", ",", ",,") for n in (-2, -1, 0, 1, 2)],
    "split at bytes": lambda x: [
        tf.raw_ops.StringSplit(input=x, delimiter=delimiter, skip_empty=skip)
        for delimiter in ("", ",", " ,", "é", "^\\]", b"\0")
        for skip in (True, False)
    ],
    "format": lambda x: S.format("{}", x)[None],
    "pad": lambda x: [S.as_string(x, width=5, fill=fill) for fill in ("", "-", "0")],
    "cut short": lambda x: [S.as_string(x, precision=2, width=width) for width in (-1, 0, 4)],
    "match": lambda x: [S.regex_full_match(x, p) for p in (".*", r"\C*", r"(?i)\pL+", "[^a]*$")],
    "hash": lambda x: (S.to_hash_bucket(x, 10**9), S.to_hash_bucket_fast(x, 10**9)),
    "ngrams": lambda x: [
        S.ngrams(
            S.split(x), [1, 3], pad_values=pad, padding_width=width, preserve_short_sequences=b
        )
        for pad, width in [(None, None), ("<", None), ("<", 1), ("<", 4)]
        for b in (False, True)
    ],
}
for _errors, _controls in [("replace", False), ("ignore", True), ("strict", True)]:
    for _code in ("UTF-8", "UTF-16-BE", "UTF-16LE", "UTF-32-BE", "ISO-8859-1", "US-ASCII"):
        _options = {"errors": _errors, "replace_control_characters": _controls}
        ON_TEXT[f"decode {_code} {_errors} {_controls}"] = lambda x, c=_code, o=_options: (
            S.unicode_decode(x, c, **o),
            S.unicode_decode_with_offsets(x, c, replacement_char=63, **o),
        )
    ON_TEXT[f"transcode {_errors} {_controls}"] = lambda x, o=_options: [
        S.unicode_transcode(x, "utf8", code, **o) for code in ("UTF-8", "UTF-16-BE", "UTF-32-BE")
    ]


@pytest.mark.parametrize("function", ON_TEXT.values(), ids=ON_TEXT)
def test_ops_on_awkward_text(function):
    assert_alike(function, [objects(text) for text in texts(PIECES, 60)])


@pytest.mark.parametrize("unit", ["BYTE", "UTF8_CHAR"])
def test_substrings(unit):
    cases = zip(texts(PIECES, 400), itertools.cycle(itertools.product(range(-4, 5), range(-2, 5))))
    inputs = [(objects(text), np.array(at), np.array(size)) for text, (at, size) in cases]
    assert_alike(lambda *xs: S.substr(*xs, unit=unit), inputs)


@pytest.mark.parametrize("is_global", [True, False])
def test_replacements(is_global):
    patterns = ["", "a*", "(a)|(b)", r"\b", "^|$", "(?s).", r"\C", "[ -/]", "(", b"\xff", "(?m)^.?"]
    rewrites = ["", "-", r"<\0>", r"x\1y", r"\2\\", r"a\9", r"x\qy", "x\\", r"\q\3", r"\\1"]
    inputs = [
        (objects(*texts(PIECES, 30)), objects(pattern)[0, ...], objects(rewrite)[0, ...])
        for pattern in map(tf.compat.as_bytes, patterns)
        for rewrite in map(tf.compat.as_bytes, rewrites)
    ]
    assert_alike(lambda *xs: S.regex_replace(*xs, is_global), inputs)


@pytest.mark.parametrize("errors", ["replace", "ignore", "strict"])
def test_encoding_characters(errors):
    characters = [0, 65, 0xD800, 0xDC00, 0xFDD0, 0xFFFE, 0xFFFF, 0x1FFFF, 0x10FFFD, 0x110000, -1]
    inputs = [np.int32([[66, *pair]]) for pair in itertools.product(characters, repeat=2)]
    codes = "UTF-8", "UTF-16-BE", "UTF-32-BE"
    assert_alike(
        lambda x: [S.unicode_encode(tf.reshape(x, [1, 3]), c, errors) for c in codes], inputs
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint32", "uint64"])
def test_parsing_numbers(dtype):
    numerals = [*texts(NUMERALS, 600, 5), *EXTREMES.split()]
    assert_alike(lambda x: S.to_number(x, dtype), list(map(objects, numerals)))


@pytest.mark.parametrize(
    "dtype",
    [
        "float16",
        ml_dtypes.bfloat16,
        "float32",
        "float64",
        "complex64",
        "int8",
        "uint8",
        "int64",
        bool,
    ],
)
def test_writing_numbers(dtype):
    is_float = np.dtype(dtype).kind in "fcV"
    styles = [{}, {"scientific": True}, {"shortest": True}, {"shortest": True, "precision": 0}]
    with np.errstate(over="ignore"):
        numbers = np.array(FLOATS if is_float else [0, 1, -7, 65, 127]).astype(dtype)

    def write(x):
        return S.format("{}", x)[None], [
            S.as_string(x, width=width, fill=fill, **style)
            for width, fill in itertools.product([-1, 0, 9], ["", *" +-0#"])
            for style in (styles if is_float else styles[:1])
        ]

    assert_alike(write, [numbers[at : at + 1] for at in range(len(numbers))])


@pytest.mark.parametrize("summarize", [-1, 0, 1, 3])
def test_formatting_tensors(summarize):
    shapes = [(), (0,), (2, 0), (0, 2), (1,), (2,), (7,), (3, 8), (7, 2, 3)]
    inputs = [np.arange(np.prod(shape, dtype=int)).reshape(shape) for shape in shapes]
    assert_alike(lambda x: S.format("<{}>", x, summarize=summarize)[None], inputs)
