"""The CPU's shortcuts in decoding change no text: guesses, the shortlist and shared prompts."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiny
from kcvqg.bundle import LEXICON, Bundle
from kcvqg.decode import Draft, complete
from kcvqg.guesses import GUESSES, UNSURE, Guesser, Lexicon
from kcvqg.ort_engine import OrtEngine
from kcvqg.prompts import decoder_prompt
from kcvqg.reference import read_reference
from kcvqg.tokens import Tokenizer, last_positions, pad, share_tokens
from kcvqg_export.int8 import Int8Dense
from kcvqg_export.layers import Dense
from kcvqg_train.followers import find_followers

ROWS = st.lists(st.lists(st.integers(2, 4), min_size=1, max_size=6), min_size=1, max_size=5)
PROMPT = decoder_prompt(["zebra"], "biology", "Zebras evolved stripes to deter flies", "to deter flies")


def decoder(folder):
    """The model, and a function from drafts to texts."""
    bundle = Bundle.open(folder)
    model, codec = OrtEngine(bundle).language_model("decoder", 128), Tokenizer(bundle.tokenizer("decoder"))
    inputs = read_reference(bundle, "decoder")[0]

    def write(drafts, limit=12):
        memory = {name: [inputs[name][0]] * len(drafts) for name in ("memory_keys", "memory_values")}
        return [each.text for each in complete(model, codec, drafts, "?", limit, memory)]

    return model, codec, write


@given(st.lists(st.sampled_from(tiny.NAMES), min_size=1, max_size=4), st.integers(0, GUESSES))
def test_right_and_wrong_guesses_give_the_same_text(bundle, names, right):
    model, _, write = decoder(bundle)
    drafts = [Draft(decoder_prompt([name], "art", f"A {name} is old")) for name in names]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Guesser, "__call__", lambda self, written: [tiny.START] * GUESSES)
        expected, tokens = [], []
        for draft in drafts:
            expected += write([draft])
            tokens.append(model.sequences()["written"][0].tolist())
        asked = []

        def oracle(self, written):
            asked.append(self)
            truth = tokens[model._guessers.index(self)][len(written) :]
            return truth[:right] + [tiny.START] * (GUESSES - right)

        patch.setattr(Guesser, "__call__", oracle)
        assert write(drafts) == expected
    assert len(asked) == sum(-(-count // (right + 1)) for count in model.sequences()["count"])


def test_guesses_stay_inside_the_cache(bundle):
    model, codec, write = decoder(bundle)
    assert len(codec.encode(" a" * 126)) == 126 and model.room == 128
    assert all(write([Draft(" a" * 126), Draft("Q")], 32)) and model.sequences()["count"][0] <= 3


def test_a_prompts_rare_words_can_be_written(real_bundle):
    model, codec, write = decoder(real_bundle)
    for word in ("Liechtenstein", "Zimbabwe", "algorithms"):
        assert set(codec.encode(f" {word}")) - set(model._lexicon.shortlist)
        fact = (
            f"Zebras were sent to {word} in 1950"
            if word.istitle()
            else f"{word.title()} find zebras by stripes"
        )
        aim = "in 1950" if word.istitle() else "by stripes"
        assert word in write([Draft(decoder_prompt(["zebra"], "history", fact, aim))], 24)[0]


def test_guesses_copy_the_fact_up_to_its_gap(real_bundle):
    bundle = Bundle.open(real_bundle)
    codec = Tokenizer(bundle.tokenizer("decoder"))
    guess = Guesser(Lexicon(**bundle.arrays(LEXICON)), bundle.kinds("decoder"), codec.encode(PROMPT))
    assert codec.decode(guess(codec.encode(" Why have zebras"))).startswith(" evolved stripes?")


def test_a_follower_is_a_habit_and_not_one_sighting(bundle):
    codec = Tokenizer(Bundle.open(bundle).tokenizer("decoder"))
    the, cat, cup, of, and_ = (codec.encode(f" {word}")[0] for word in ("the", "cat", "cup", "of", "and"))
    found = find_followers(codec, ["the cat"] * 3 + ["the cup", *(f"of {letter}" for letter in "abcdefgh")])
    assert (found[the], found[cat], found[cup], found[of]) == (
        cat,
        UNSURE,
        UNSURE,
        UNSURE,
    ) and and_ not in found


@given(ROWS, st.booleans())
def test_each_beginning_is_kept_once(rows, same_past):
    shared = share_tokens(rows, same_past=same_past)
    beginnings = {(same_past or n, *row[: end + 1]) for n, row in enumerate(rows) for end in range(len(row))}
    assert len(shared["kept"]) == len(beginnings)
    restored = pad(rows).ravel()[shared["kept"]][shared["spread"]]
    assert [found[: len(row)] for found, row in zip(restored.tolist(), rows, strict=True)] == rows


@pytest.fixture(scope="module")
def engine(bundle):
    return OrtEngine(Bundle.open(bundle))


@given(ROWS)
def test_sharing_changes_no_bit_of_the_logits(engine, rows):
    def logits(rows):
        run = engine.bind("llm", engine.bundle.manifest.caches["llm"].empty(engine, len(rows), 16))
        start = np.zeros(len(rows), np.int64)
        tokens, last = pad(rows, 6), last_positions(rows)
        scored = 6 * np.arange(len(rows)) + last
        return run(tokens=tokens, start=start, last=last, scored=scored, **share_tokens(rows, 6))["logits"]

    assert np.array_equal(logits(rows), np.concatenate([logits([row]) for row in rows]))


def test_a_gelus_result_is_rounded_more_finely_and_never_clipped():
    torch.manual_seed(0)
    dense, x = Dense(torch.eye(64)), torch.nn.functional.gelu(torch.randn(50, 64) * 3)
    x[0], x[1] = 0, -0.17
    errors = [(Int8Dense(dense, after_gelu=flag)(x) - x).abs() for flag in (True, False)]
    assert errors[0].mean() < 0.7 * errors[1].mean() and errors[0][:2].max() < 0.003
