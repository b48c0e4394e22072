"""TensorFlow Text's ops, against that library."""

import io
import itertools
import random
import unicodedata

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
from exporting import Exported, strings
from oracle import Pair, assert_matches

import ingot

text = pytest.importorskip("tensorflow_text")
pytestmark = pytest.mark.slow

TEXTS = tf.TensorSpec([None], tf.string)
VOCABULARY = [
    "[UNK]",
    "a",
    "b",
    "ab",
    "abab",
    "é",
    "世",
    ".",
    "#",
    "##a",
    "##b",
    "##ba",
    "##é",
    "##世",
    "###",
    "##.",
    "a.b",
    "x",
    "##y",
    "xyz",
]
PARTS = [*"aaabbé世界 .#!xyzÉ\t\u3000—", "##", "[UNK]", "ab" * 9]


def sentences(count=300):
    draw = random.Random(0)
    return strings(
        ["".join(draw.choices(PARTS, k=draw.randrange(7))) for _ in range(count)] + ["##"]
    )


@pytest.mark.parametrize("is_one_word", [True, False])
@pytest.mark.parametrize("kind", [tf.int64, tf.string], ids=["ids", "pieces"])
def test_fast_wordpiece(tmp_path, is_one_word, kind):
    tokeniser = text.FastWordpieceTokenizer(
        VOCABULARY, "##", 12, kind, no_pretokenization=is_one_word, support_detokenization=True
    )

    def run(x):
        results = tokeniser.tokenize_with_offsets(x)
        return results, tokeniser.detokenize(results[0]) if kind == tf.int64 else None

    pair = Pair(run, TEXTS)
    for batch in (sentences(), strings([""]), strings([])):
        pair.assert_matches(batch)


def test_a_damaged_wordpiece_model_is_an_error():
    model = text.FastWordpieceTokenizer(VOCABULARY)._model.numpy().tobytes()[:200]
    with pytest.raises(ingot.Error, match="damaged"):
        Pair(text.FastWordpieceTokenizer(model_buffer=model).tokenize, TEXTS).compiled(["a"])


def flat(results):
    return tf.nest.flatten(results, expand_composites=True)


def test_wordpiece_by_table_and_berts_own_tokeniser(tmp_path):
    entries = tf.lookup.KeyValueTensorInitializer(VOCABULARY, np.arange(len(VOCABULARY)))
    table = tf.lookup.StaticVocabularyTable(entries, 1)
    tokenisers = [
        text.WordpieceTokenizer(table, "##", 12, most, tf.string, unknown, splits)
        for most, unknown, splits in [
            (None, "[UNK]", False),
            (2, "[UNK]", True),
            (None, None, True),
        ]
    ]
    bert = text.BertTokenizer(table, lower_case=True)

    def run(x):
        return flat([bert.tokenize(x), *(each.tokenize_with_offsets(x) for each in tokenisers)])

    Exported.from_function(run, [TEXTS], tmp_path, table=table).assert_matches(sentences())


def test_splitting():
    def split(x):
        patterns = [(r"\s+", ""), (r"\s|[.#世]", "[.世]"), ("^a|b$", ".*"), (r"(x)y?", "xy")]
        by_pattern = [text.regex_split_with_offsets(x, *pair) for pair in patterns]
        return by_pattern, text.WhitespaceTokenizer().tokenize_with_offsets(x)

    assert_matches(split, np.append(sentences(), np.array([b"a\0 b", b"\xff \xe4a."], object)))


def test_every_character_is_normalised_as_in_icu():
    known = [x for x in map(chr, range(0x30000)) if unicodedata.category(x) not in ("Cn", "Cs")]
    draw = random.Random(0)
    marks = "\u0301\u0345\u0323\u034f\u200b\u1161"
    mixed = [draw.choice(known[:8000]) + "".join(draw.choices(marks, k=2)) for _ in range(3000)]
    texts = np.array([*(x.encode() for x in known + mixed), b"A\xff\xc3\x89\xe4"], object)
    forms = "NFC", "NFD", "NFKC", "nfkd"
    assert_matches(
        lambda x: [text.case_fold_utf8(x), *(text.normalize_utf8(x, f) for f in forms)], texts
    )


@pytest.mark.parametrize("count", [1, 3])
def test_trimming(count):
    lengths = np.array(list(itertools.product([0, 1, 2, 5], repeat=count))).T

    def trim(lengths, most):
        segments = [tf.ragged.range(lengths[at]) for at in range(count)]
        trimmers = text.RoundRobinTrimmer(most), text.WaterfallTrimmer(most)
        return [(each.trim(segments), each.generate_mask(segments)) for each in trimmers]

    pair = Pair(trim, lengths, np.int32(0))
    for most in (0, 1, 4, 7, 99):
        pair.assert_matches(lengths, np.array(most, np.int32))


@pytest.fixture(scope="module")
def pieces():
    lines = (line.decode() for line in sentences())
    options = {"vocab_size": 24, "character_coverage": 0.98, "minloglevel": 2, "num_threads": 1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=(model := io.BytesIO()), **options
    )
    return model.getvalue()


@pytest.mark.parametrize(
    ("kind", "is_marked"), [(tf.int32, False), (tf.string, True), (tf.int32, True)]
)
def test_sentencepiece(tmp_path, pieces, kind, is_marked):
    marks = dict.fromkeys(["add_bos", "add_eos", "reverse"], is_marked)
    tokeniser = text.SentencepieceTokenizer(pieces, kind, **marks)

    def run(x):
        tokens, names = (
            tokeniser.tokenize(x),
            tokeniser.id_to_string(tf.range(tokeniser.vocab_size())),
        )
        counts = tf.map_fn(lambda one: tf.size(tokeniser.tokenize(one)), x[:3], tf.int32)
        found = (
            tokeniser.tokenize_with_offsets(x),
            tokeniser.detokenize(tokens),
            tokeniser.string_to_id(names),
        )
        return flat([tokens, names, counts, found])

    texts = np.append(sentences(), np.array([b"Q\xff \xef\xac\x81"], object))
    Exported.from_function(run, [TEXTS], tmp_path, tokeniser=tokeniser).assert_matches(texts)
