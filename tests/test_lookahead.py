"""The LLM's guessed tokens save passes and change no fact."""

from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from kcvqg import lookahead_model
from kcvqg.bundle import Bundle
from kcvqg.decode import Draft, complete
from kcvqg.guesses import GUESSES
from kcvqg.knowledge import FACT_TOKENS, LENGTHS
from kcvqg.ort_engine import OrtEngine
from kcvqg.prompts import FACT_INSTRUCTION, fact_prompt
from kcvqg.tokens import Tokenizer
from kcvqg_export.model import Kcvqg
from kcvqg_export.writer import write_bundle
from kcvqg_train import lookahead_training
from kcvqg_train.data import written_examples
from kcvqg_train.work import Work


class Llm:
    def __init__(self, folder):
        bundle = Bundle.open(folder)
        self.codec = Tokenizer(bundle.tokenizer("llm"))
        prefix = self.codec.encode(FACT_INSTRUCTION)
        self.model = OrtEngine(bundle).language_model("llm", LENGTHS["objects"], prefix)

    def write(self, prompts, guesses=None):
        """For each prompt its tokens and the bytes of their states, and the passes that all took."""
        model, passes = self.model, []
        with pytest.MonkeyPatch.context() as patch:
            check = model._check
            patch.setattr(model, "_check", lambda *arguments: passes.append(1) or check(*arguments))
            if guesses:
                patch.setattr(model, "_guesses", lambda live: list(map(guesses, live)))
            complete(model, self.codec, list(map(Draft, prompts)), "\n", FACT_TOKENS)
        rows = zip(model.sequences()["written"], model.states, model.sequences()["count"], strict=False)
        written = [(tokens[:count].tolist(), states[:count].tobytes()) for tokens, states, count in rows]
        return written, len(passes)

    def plainly(self, prompts):
        return self.write(prompts, lambda _: [])


@pytest.fixture(scope="module")
def llm(bundle):
    return Llm(bundle)


@given(st.lists(st.sampled_from(tiny.NAMES), min_size=1, max_size=5), st.randoms(use_true_random=False))
def test_any_guesses_in_any_batch_change_no_bit(llm, names, random):
    prompts = [fact_prompt(name, "art") for name in names]
    expected = [llm.plainly([prompt])[0][0] for prompt in prompts]

    def truth(index):
        return expected[index][0][llm.model.sequences()["count"][index] :][:GUESSES]

    def mixed(index):
        right, count = random.randint(0, GUESSES), random.randint(0, GUESSES)
        return [*truth(index)[:right], *[tiny.START] * GUESSES][:count]

    assert llm.write(prompts, mixed)[0] == expected
    longest = max(len(tokens) for tokens, _ in expected)
    assert llm.write(prompts, truth) == (expected, 1 + -(-(longest - 1) // (GUESSES + 1)))


def test_guesses_stay_inside_the_cache(llm, monkeypatch):
    monkeypatch.setattr(lookahead_model, "PASS_COST", np.inf)  # every guess is worth a try
    prompts = [" a" * (llm.model.room - 3), " a"]
    assert llm.write(prompts)[0] == llm.plainly(prompts)[0]
    assert llm.model.sequences()["position"][0] <= llm.model.room


def test_weights_without_a_lookahead_write_the_same(weights, llm, tmp_path):
    model = Kcvqg.load(weights)
    model.lookahead = None
    write_bundle(model, tmp_path, "cpu", (), ["llm"])
    assert not list(tmp_path.glob("lookahead*")) and "lookahead" not in Bundle.open(tmp_path).manifest.graphs
    prompts = [fact_prompt(name, "art") for name in tiny.NAMES[:3]]
    assert Llm(tmp_path).write(prompts) == llm.plainly(prompts)


def test_training_teaches_the_llms_next_token(bundle, weights, tmp_path, monkeypatch):
    monkeypatch.setattr(lookahead_training, "EPOCHS", 60)
    monkeypatch.setattr(lookahead_training, "RATE", 1e-2)
    prompts = lookahead_training.random_prompts(written_examples()[:100], tiny.NAMES, Random(0))
    facts = lookahead_training.written_facts(work := Work(tmp_path), Bundle.open(bundle), prompts)
    net = lookahead_training.train_lookahead(Kcvqg.load(weights).llm, facts, work, 0)
    right = []
    for tokens, states in facts:
        logits, _ = net(states[:-1].float(), tokens[:-1], states[[0] * (len(tokens) - 1)].float())
        right += (logits.argmax(1) == net.places[tokens[1:]]).tolist()
    assert np.mean(right) > 0.5


def test_the_real_lookahead_saves_passes(real_bundle):
    llm, passes = Llm(real_bundle), []
    for topic in ("ethics", "magnetism", "plumbing"):
        prompts = [fact_prompt(name, topic) for name in ("dog", "kettle", "bridge", "violin", "apple")]
        (guessed, fewer), (plain, more) = llm.write(prompts), llm.plainly(prompts)
        assert guessed == plain
        passes.append((fewer, more))
    fewer, more = np.sum(passes, 0)
    assert fewer < 0.85 * more
