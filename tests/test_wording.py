"""What becomes of a flawed draft. A script stands in for the decoder's model."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcvqg.briefs import Brief
from kcvqg.bundle import Bundle
from kcvqg.decode import Completion
from kcvqg.grammar import blemishes, mended
from kcvqg.tokens import Tokenizer
from kcvqg.variety import different_questions
from kcvqg.wording import Decoder, Order
from kcvqg_kernels.select_token import MAX_BANNED


@pytest.mark.parametrize(
    ("draft", "expected"),
    [
        ("How do this fire truck hide its colors", "How does this fire truck hide its colors"),
        ("What games do this bus carry players to", "What games does this bus carry players to"),
        ("Are this real", "Is this real"),
        ("How could this skis help", "How could these skis help"),
        ("Why is this goggles tinted", "Why are these goggles tinted"),
        ("Why does this train's wheels grip", "Why do this train's wheels grip"),
        ("What are the whiskers of this cat's whiskers", "What are the whiskers of this cat"),
        ("What slows this fighter jet's jet's speed", "What slows this fighter jet's speed"),
        ("Are the green spaces in this city's green spaces old", "Are the green spaces in this city old"),
        ("Do castles like this be built of stone", "Do castles like this get built of stone"),
    ],
)
def test_a_slip_is_mended(draft, expected):
    assert mended(f" {draft}", typed=False) == f" {expected}"


@pytest.mark.parametrize(
    ("draft", "rewritten"),
    [
        ("What does this rocket burn to fly and burn", "burn"),
        ("What are the whiskers of this cat's animal's fur", "animal's fur"),
        ("Why is this room used for", "used for"),
        ("Can noodles like these be made from", "made from"),
        ("Where are the strings of a kite made of", "made of"),
        ("What does this cat hide under the", "the"),
        ("Do this truck carry water", "this truck carry water"),
    ],
)
def test_a_blemish_is_found_where_it_starts(draft, rewritten):
    (found,) = blemishes(f" {draft}", (), finished=True)
    assert f" {draft}"[found.start :].strip() == rewritten


@pytest.mark.parametrize(
    "question",
    [
        "Why do skaters do this trick",
        "What do this cat and dog share",
        "Do this console's batteries last",
        "Do a few sheep graze here",
        "Why is this bus red",
        "How does this lens bend light",
        "Is this sports car fast",
        "Is this indoors",
        "What makes a cake like this rise",
        "Does this have to be cooked",
        "Is the kettle plugged in",
        "Is this lake safe to swim in",
        "What is this bowl made of",
        "Where does this tea come from",
        "How many bricks is this wall made of",
        "How are cows moved from farm to farm",
        "Could this stop sign stop traffic",
    ],
)
def test_a_good_question_is_left_alone(question):
    draft = f" {question}"
    assert mended(draft, typed=False) == draft and not blemishes(draft, ["stop sign"], finished=True)


@given(
    st.sampled_from(["Do", "Is", "Are", "Why", "Let's"]),
    st.lists(st.sampled_from(["this", "skis", "let", "cat's", "cat", "do", "be", "used"]), max_size=6),
)
def test_no_mend_changes_the_type(type, words):
    for rest in (words, ["let", *words], ["this", *words]):
        assert mended(" ".join(["", type, *rest]), typed=True).split()[0] == type


@pytest.fixture(scope="module")
def tokenizer(bundle):
    return Tokenizer(Bundle.open(bundle).tokenizer("decoder"))


@pytest.fixture
def worded(bundle):
    """The question, and the drafts asked for, if the model writes `texts`. "..." ends a cut-off one."""
    decoder = Decoder(Bundle.open(bundle), SimpleNamespace(language_model=lambda *_: None))

    def worded(*texts, topic="art", answer=None, avoid=()):
        asked = []

        def complete(drafts, *_):
            text = texts[min(len(asked), len(texts) - 1)]
            asked.extend(drafts)
            return [Completion(f" {text.removesuffix('...')}", not text.endswith("..."))]

        decoder._complete = complete
        return decoder.questions([Order(0, Brief(topic, None, answer), ["cat"], None, avoid)], None)[0], asked

    return worded


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["How do this truck turn"], "How does this truck turn?"),
        (["Why is this room used for", "Why is this room warm"], "Why is this room warm?"),
        (["Why do cats that live on farms hunt...", "Why do cats purr"], "Why do cats purr?"),
        (
            ["Why do cats lick cats", "Why do cats lick the", "Why do cats lick a..."],
            "Why do cats lick cats?",
        ),
        (["Why do cats lick the", "Why do cats lick cats", "Why do cats lick a"], "Why do cats lick cats?"),
    ],
)
def test_the_best_draft_is_returned_and_a_clean_one_at_once(worded, texts, expected):
    question, asked = worded(*texts)
    assert question == expected and len(asked) == len(texts)


def test_a_blemish_is_better_than_a_broken_rule(worded):
    assert (
        worded("Why do cats lick cats", "Why do cats lick fur", answer="fur")[0] == "Why do cats lick cats?"
    )


def test_no_mend_brings_in_the_answer(worded):
    assert worded("How could this skis help", answer="these")[0] == "How could this skis help?"


def test_the_bans_that_matter_are_among_the_last(worded, tokenizer):
    firsts = {tokenizer.encode(f" {word}")[0]: word for word in tokenizer.decode(range(1000)).split()}
    words = [word for word in firsts.values() if word.isalpha()][: MAX_BANNED + 8]
    assert len(words) > MAX_BANNED
    oldest, renewed = (tokenizer.encode(f" {word}")[0] for word in words[:2])
    avoid = [*words, words[1]]
    _, (first, second) = worded(f"Why {words[0]} go", "Why go", topic="health", answer=words[0], avoid=avoid)
    assert first.banned[-1] == renewed and oldest not in first.banned[-MAX_BANNED:]
    assert second.banned[-2:] == [renewed, oldest]


def test_suggestions_go_on_after_a_word_that_cannot_be_banned():
    def word(orders):
        return ["Why is it red?" if "double" in orders[0].avoid else "Is it a double-deck?"]

    assert len(different_questions([Order(0, Brief("math"), ["double-decker bus"])], 2, word)) == 2
