import jax
import numpy as np
import pytest
from encoders import MASKINGS, NORMS, POOLINGS, Encoder, encoder_weights, padded_batch
from encoders import narrow_encoders_skip_padding as narrow_encoders_skip_padding
from rewritten import compiled_for, names

import ingot
import ingot.jax
from ingot import hlo
from ingot.hlo.ops import sizes
from ingot.passes import pipeline
from ingot.passes.padding import skip_padding
from ingot.passes.pipeline import simplified

LENGTHS = [16, 3, 9, 1]
REAL, ALL = sum(LENGTHS), 16 * len(LENGTHS)


@pytest.fixture
def tokens_computed(monkeypatch):
    """Checks an encoder's result, and gives the count of tokens in each run through it."""
    counts, set_size = [], sizes.set_size

    def record(symbol, value):
        counts.extend([value] * (symbol.name == "real_tokens"))
        set_size(symbol, value)

    monkeypatch.setattr(sizes, "set_size", record)

    def run(encoder, ids, mask):
        computation = encoder.traced(ids.shape)
        with hlo.sizes.equal_only_if_proved():
            skipping = skip_padding(simplified(hlo.Program(computation)), [])
        (got,) = hlo.interpret(skipping, ids, mask)
        np.testing.assert_allclose(got, hlo.interpret(computation, ids, mask), 1e-4, 1e-4)
        return counts

    return run


def changed(**factors):
    weights = encoder_weights()
    return weights | {name: weights[name] * np.float32(by) for name, by in factors.items()}


FORMS = {
    **{f"{name} norm": Encoder(norm=norm) for name, norm in NORMS.items()},
    **{f"{name} mask": Encoder(masking=masking) for name, masking in MASKINGS.items()},
    **{f"{name} pooling": Encoder(pooling=pooling) for name, pooling in POOLINGS.items()},
    "rotary": Encoder(is_rotary=True, masking=MASKINGS["causal"]),
    "leaky": Encoder(activation=lambda x: hlo.select(x > 0, x, x * 0.1)),
}


@pytest.mark.parametrize("encoder", FORMS.values(), ids=FORMS)
def test_only_real_tokens_are_computed(tokens_computed, encoder):
    assert tokens_computed(encoder, *padded_batch(LENGTHS)) == [REAL]


def test_a_narrow_model_is_left_alone(monkeypatch):
    monkeypatch.undo()
    computation = simplified(hlo.Program(Encoder().traced((64, 16))))
    assert skip_padding(computation, []) is computation


def test_a_lone_sequence_of_fixed_length_skips_its_padding(tokens_computed):
    assert tokens_computed(Encoder(), *padded_batch([5], 64)) == [5]


@pytest.mark.parametrize("masking", MASKINGS.values(), ids=MASKINGS)
@pytest.mark.parametrize("pooling", POOLINGS.values(), ids=POOLINGS)
def test_any_mask_gives_the_right_result(tokens_computed, masking, pooling):
    ids, mask = padded_batch([16, 0, 9, 7, 4])
    mask[2, 3], mask[3], mask[4, 9] = 0, mask[3, ::-1], 0.99999
    assert len(tokens_computed(Encoder(masking=masking, pooling=pooling), ids, mask)) == 1


def test_a_sequence_with_no_real_token_is_computed_whole(tokens_computed):
    assert tokens_computed(Encoder(), *padded_batch([4, 0, 2, 1])) == [4 + 16 + 2 + 1]


def test_a_token_that_only_the_pooling_reads_is_computed(tokens_computed):
    encoder = Encoder(pooling=lambda x, _: x[:, 5])
    assert tokens_computed(encoder, *padded_batch(LENGTHS)) == [16 + 6 + 9 + 6]


@pytest.mark.parametrize("poison", [np.nan, np.inf, 3e38])
def test_padding_that_is_not_finite_spreads_as_it_would(tokens_computed, poison):
    weights = encoder_weights()
    weights["table"][0] = poison
    ids, mask = padded_batch(LENGTHS)
    assert np.isnan(hlo.interpret(Encoder(weights=weights).traced(ids.shape), ids, mask)[1]).all()
    assert tokens_computed(Encoder(weights=weights), ids, mask) == [ALL]


@pytest.mark.parametrize("name", ["v0", "o0", "v1", "gain1", "gain2"])
def test_weights_that_could_overflow_leave_nothing_out(tokens_computed, name):
    encoder = Encoder(weights=changed(**{name: 1e37}), activation=lambda x: x)
    assert tokens_computed(encoder, *padded_batch(LENGTHS)) == [ALL]


def test_large_queries_can_outweigh_the_mask_so_the_batch_runs_again(tokens_computed):
    encoder, (ids, mask) = Encoder(weights=changed(q0=1e6)), padded_batch(LENGTHS)
    strict = Encoder(weights=encoder.weights, masking=MASKINGS["infinite"])
    leaky, tight = (hlo.interpret(x.traced(ids.shape), ids, mask) for x in (encoder, strict))
    assert np.abs(leaky - tight).max() > 0.1
    assert tokens_computed(encoder, ids, mask) == [REAL, ALL]


def test_large_keys_rule_out_skipping_beforehand(tokens_computed):
    assert tokens_computed(Encoder(weights=changed(k0=1e4)), *padded_batch(LENGTHS)) == [ALL]


def test_a_weak_mask_leaves_nothing_out(tokens_computed):
    encoder = Encoder(masking=lambda scores, mask: scores + ((1 - mask) * -5)[:, None, None])
    assert tokens_computed(encoder, *padded_batch(LENGTHS)) == [ALL]


def test_a_choice_between_two_layers_needs_every_token(tokens_computed):
    encoder = Encoder(pooling=lambda x, mask: hlo.select(mask[..., None] > 0, x, hlo.tanh(x)))
    assert tokens_computed(encoder, *padded_batch(LENGTHS)) == [ALL]


READERS_OF_PADDING = {
    "every state": Encoder(pooling=lambda x, _: x),
    "a plain mean": Encoder(pooling=lambda x, _: hlo.reduce_sum(x, 1)),
    "the last position": Encoder(pooling=lambda x, _: x[:, -1]),
    "the signs of zeros": Encoder(pooling=lambda x, mask: 1 / (x * mask[..., None])),
    "a neighbour": Encoder(activation=lambda x: hlo.reverse(x, 1)),
    "a function with no bound": Encoder(activation=hlo.exp),
    "a division by a state": Encoder(activation=lambda x: 1 / (x * x + 1)),
    "a mask before a square": Encoder(masking=lambda s, m: MASKINGS["added"](s, m) * s),
}


@pytest.mark.parametrize("encoder", READERS_OF_PADDING.values(), ids=READERS_OF_PADDING)
def test_a_model_that_may_read_its_padding_is_left_alone(tokens_computed, encoder):
    assert tokens_computed(encoder, *padded_batch(LENGTHS)) == []


@pytest.mark.parametrize(
    "form", ["first pooling", "rotary", *(pytest.param(x, marks=pytest.mark.slow) for x in FORMS)]
)
def test_general_code_serves_every_batch_and_length(form):
    encoder, shape = FORMS[form], (hlo.symbol("batch"), hlo.symbol("length"))
    with hlo.sizes.Guards({x.symbol: 8 for x in shape}).recording():
        function = ingot.compile(encoder.traced(shape), threads=2, cache_dir="")
    for lengths, longest in ([1], 1), (LENGTHS, 16), ([70, 100, 2], 100), ([2, 5] * 40, 7):
        ids, mask = padded_batch(lengths, longest)
        want = hlo.interpret(encoder.traced(ids.shape), ids, mask)
        np.testing.assert_allclose(function(ids, mask)[0], want, 1e-4, 1e-3)


@pytest.mark.parametrize(("masking", "bytes_a_pair"), [("added", 0), ("causal", 1)])
def test_no_square_is_stored_but_a_byte_of_mask_for_each_sequence(masking, bytes_a_pair):
    encoder = Encoder(masking=MASKINGS[masking])
    short, long = (compiled_for(encoder.traced((2, n))).workspace_bytes for n in (2048, 8192))
    assert long < 4.1 * short + bytes_a_pair * 2 * 8192**2


def test_a_model_written_in_jax_skips_its_padding(monkeypatch):
    w, skipped = encoder_weights(), []

    def encode(ids, mask):
        x = jax.numpy.take(w["table"], ids, 0)
        for n in range(2):
            x = x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)
            q, k, v = ((x @ w[f"{name}{n}"]).reshape(*ids.shape, 4, 8) for name in "qkv")
            context = jax.nn.dot_product_attention(q, k, v, mask=mask[:, None, None] > 0)
            x += jax.nn.gelu(context.reshape(x.shape) @ w[f"o{n}"])
        return (x * mask[..., None]).sum(1)

    def record(*arguments):
        skipped.append(skip_padding(*arguments))
        return skipped[-1]

    monkeypatch.setattr(pipeline, "skip_padding", record)
    monkeypatch.setenv("INGOT_CACHE_DIR", "")
    batch = padded_batch(LENGTHS)
    got = ingot.jax.jit(encode)(*batch)
    np.testing.assert_allclose(got, jax.jit(encode)(*batch), atol=1e-3)
    assert "while" in names(skipped[0])
