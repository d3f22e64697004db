import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcvqg.bundle import Bundle
from kcvqg.decode import Completion, Draft, complete, token_kinds
from kcvqg.errors import KcvqgError
from kcvqg.host_model import HostModel
from kcvqg.memo import Memo
from kcvqg.ort_engine import OrtEngine
from kcvqg.tokens import Tokenizer

PIECES = ["", " a", " b", " c", "s", "?", "\n", '?"']


class Pieces:
    def encode(self, text):
        return [1] * len(text)

    def decode(self, tokens):
        return "".join(PIECES[token] for token in tokens)


class Scripted(HostModel):
    """At each step, prefers the pieces that its script lists for it."""

    rows, kinds = 1, token_kinds(Pieces(), len(PIECES))

    def __init__(self, script, room=99):
        self.script, self.room = iter(script), room

    def reset(self, count, memory):
        pass

    def logits(self, sequences, tokens, starts):
        wanted = next(self.script)
        return np.array([[-wanted.index(p) if p in wanted else -99.0 for p in PIECES]], float)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ([[" a"], [" b"], ["?"]], Completion(" a b", True)),
        ([[" a"], [" b"], ['?"']], Completion(" a b", True)),
        ([[" a"], [" b"], ["\n"]], Completion(" a b", True)),
        ([[" a"], [" b"], [""]], Completion(" a b", True)),
        ([["?", " a"], ["?", " b"], ["?"]], Completion(" a b", True)),
        ([["s", " a"], ["s"], ["?"]], Completion(" as", True)),
        ([[" a"], [" b"], [" c"], [" a"], [" b"], [" c", "s"]], Completion(" a b c a bs", False)),
    ],
)
def test_selection_rules(script, expected):
    assert complete(Scripted(script), Pieces(), [Draft("p")], "?", 6) == [expected]


def test_a_draft_goes_on_from_its_begun_tokens_without_its_banned_ones():
    model = Scripted([[" c", "?"]])
    assert complete(model, Pieces(), [Draft("p", (1, 2), (3,))], "?", 6) == [Completion(" a b", True)]
    model = Scripted([[" c"], [" b"]], room=4)
    assert complete(model, Pieces(), [Draft("pp", (1, 2))], "?", 9) == [Completion(" a b c", False)]


def test_decoding_stays_inside_the_cache():
    assert complete(Scripted([[" a"], [" b"]], room=4), Pieces(), [Draft("ppp")], "?", 9) == [
        Completion(" a b", False)
    ]
    assert complete(Scripted([[" a"]], room=4), Pieces(), [Draft("ppppp")], "?", 9) == [Completion("", False)]


def test_scores_that_overflowed_give_an_error_and_no_text():
    model = Scripted([])
    model.logits = lambda *_: np.full((1, len(PIECES)), np.nan)
    with pytest.raises(KcvqgError, match="not numbers"):
        complete(model, Pieces(), [Draft("p")], "?", 6)


@pytest.fixture(scope="module")
def llm(bundle):
    opened = Bundle.open(bundle)
    engine, tokenizer = OrtEngine(opened), Tokenizer(opened.tokenizer("llm"))
    return lambda prompts, limit, prefix="": complete(
        engine.language_model("llm", 64, tokenizer.encode(prefix)),
        tokenizer,
        list(map(Draft, prompts)),
        "\n",
        limit,
    )


@given(st.lists(st.text("abc xyz", min_size=2, max_size=12), min_size=1, max_size=9))
def test_batching_and_a_cached_prefix_change_no_text(llm, prompts):
    alone = [llm([f"The facts\nQ{prompt}"], 12)[0] for prompt in prompts]
    assert llm([f"Q{prompt}" for prompt in prompts] * 6, 12, "The facts\n") == alone * 6


def test_sequences_of_one_batch_end_at_different_steps(llm):
    """Without this, the test above would never move a row of the cache."""
    completions = llm([f"a {letter} c" for letter in "abcdefgh"], 24)
    assert len({len(each.text.split()) for each in completions if each.finished}) > 1


def test_special_tokens_in_text_stay_text(bundle):
    tokenizer = Tokenizer(Bundle.open(bundle).tokenizer("decoder"))
    assert tokenizer.decode(tokenizer.encode("a </s> b")) == "a </s> b"


@given(st.lists(st.lists(st.integers(0, 9), max_size=8)))
def test_memo_is_bounded_and_computes_only_what_it_lacks(calls):
    def square(keys):
        assert len(set(keys)) == len(keys) and not any(key in memo.cache for key in keys)
        return [key * key for key in keys]

    memo = Memo(square, 3)
    for keys in calls:
        assert memo(keys) == [key * key for key in keys]
        assert len(memo.cache) <= 3
