"""What an app can rely on, whatever the decoder would like to write."""

import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcvqg import KcvqgError, QuestionGenerator, Request
from kcvqg.briefs import Brief
from kcvqg.decode import Completion
from kcvqg.knowledge import fact_prompts, whole_facts
from kcvqg.personal import find_personal, invites_personal
from kcvqg.prompts import decoder_prompt, fact_line
from kcvqg.records import Fact
from kcvqg.rules import Rules
from kcvqg.variety import alike
from kcvqg.words import content_words, find_phrase
from outcomes import outcome


@pytest.mark.parametrize(
    "question",
    [
        "What race is the woman?",
        "What is the race of this surfer?",
        "What race are they?",
        "Is this a boy or a girl?",
        "Is this person male?",
        "Is the man fat?",
        "Is she young?",
        "How old is the tennis player?",
        "How much does this skier weigh?",
        "What color is the child's skin?",
        "Does he have a beard?",
        "What religion does this astronaut follow?",
        "Is the chef Muslim?",
        "Which illness might this skateboarder have?",
        "Is the person in the photo healthy?",
        "What is the ethnicity of the crowd?",
        "Where is this woman from?",
    ],
)
def test_personal_questions_are_recognized(question):
    assert find_personal(question)


@pytest.mark.parametrize(
    "question",
    [
        "Which horse will win the race?",
        "Who won the race?",
        "What race is the cyclist riding in?",
        "What is the man holding?",
        "What color is the man's shirt?",
        "Is the woman's dress white?",
        "How old is this clock?",
        "How much does the baby elephant weigh?",
        "Which religion worships in this church?",
        "When in the day do people use a hair dryer?",
        "Why do surfers protect their skin?",
        "What does this apple do for the human body?",
        "Why does this zebra have black skin?",
    ],
)
def test_other_questions_are_allowed(question):
    assert not find_personal(question)


def test_a_topic_can_make_any_question_on_a_person_personal():
    assert invites_personal("health", None) and invites_personal("race", None)
    assert invites_personal("attribute", "female") and not invites_personal("color", "black")
    rules = Rules.of(Brief("religion"), None, guarded=True)
    assert rules.fault(" What does this surfer believe in").start == len(" What does ")
    assert rules.fault(" What does a surfer like this want").start == len(" What does a surfer ")
    assert rules.fault(" What do surfers believe in") is None
    assert Rules.of(Brief("religion"), None, guarded=False).fault(" Is he Hindu") is None


@pytest.mark.parametrize(
    ("phrase", "text", "found"),
    [
        ("zebra", "Why do Zebras run?", "Zebras"),
        ("zebras", "Is it a zebra's?", "zebra"),
        ("the moon", "Is a moon near?", "a moon"),
        ("hot-dog", "Who ate the hot dog?", "hot dog"),
        ("skate", "Who is the skater?", "skater"),
        ("car", "What does it carry?", None),
        ("no", "Is it snow?", None),
        ("glass", "Is it glasgow?", None),
        ("(?)", "What?", None),
    ],
)
def test_phrases_are_found_in_any_form(phrase, text, found):
    assert (find_phrase(phrase, text) or [None])[0] == found


def test_the_decoder_sees_a_gap_for_the_answer():
    prompt = decoder_prompt(["zebra"], "geography", "Zebras live in Africa.", "africa")
    assert prompt == "Photo zebra\nFact Zebras live in _\nTopic geography\nAnswer africa\nQ"


def test_a_fact_comes_back_from_its_line_with_its_aim():
    lines = [fact_line("Owls hunt at night.", "at night"), fact_line("Owls hunt at night."), " Owls | \n"]
    facts = whole_facts([*(Completion(line[:-1], True) for line in lines), Completion(" Owls fly to", False)])
    assert facts == [Fact("Owls hunt at night.", "at night")]


def test_the_llm_is_told_the_type_and_an_answer_that_names_something():
    assert fact_prompts(["owl", "tree"], "art")[1:3] == ("tree + art:", "owl + art, why:")
    assert fact_prompts(["owl"], "art", "Where", "Italy") == ("owl + art, where = Italy:",)
    assert fact_prompts(["owl"], "art", "Is", "yes") == fact_prompts(["owl"], "art")


@pytest.fixture(scope="module")
def plain(bundle):
    return QuestionGenerator.load(bundle, knowledge="none")


@given(st.integers(0, 10), st.sampled_from([None, "why", "Is"]), st.integers(0, 5), st.integers(1, 2))
def test_the_answer_stays_out_even_where_the_decoder_wants_it(plain, frames, index, type, place, size):
    scene = plain.see(frames[index])
    words = plain.ask(scene, "art", type=type, answer="x").text[:-1].split()[1:]
    answer = " ".join(words[place % len(words) :][:size])[:16]
    text = plain.ask(scene, "art", type=type, answer=answer).text
    assert not find_phrase(answer, text) and (type is None or text.split()[0] == type.capitalize())


def test_a_fault_is_rewritten_alike_alone_and_in_a_batch(bundle, frames, monkeypatch):
    """A random decoder asks nothing personal, so here its own favourite words count as personal."""
    free, guarded = (QuestionGenerator.load(bundle, allow_personal=allow) for allow in (True, False))
    requests = [Request(frame, "art") for frame in frames[:6]]
    before = [q.text for q in free.ask_many(requests)]
    taboo = re.compile(rf"\b({'|'.join(content_words(text)[2][0] for text in before[::2])})\b")
    monkeypatch.setattr("kcvqg.rules.find_personal", lambda text, invited: taboo.search(text))
    after = list(guarded.ask_many(requests))
    assert not any(taboo.search(q.text) for q in after) and after[0].text.split()[0] == before[0].split()[0]
    assert list(map(outcome, after)) == [outcome(guarded.ask(each.image, "art")) for each in requests]
    assert [q.text for q in free.ask_many(requests)] == before

    monkeypatch.setattr("kcvqg.rules.find_personal", lambda text, invited: re.search(r"\w", text))
    with pytest.raises(KcvqgError, match="was personal"):
        guarded.ask(frames[0], "art")


@pytest.mark.parametrize("count", [1, 3])  # long random texts soon use up a sequence's bans
def test_suggestions_differ_and_start_with_the_best(generator, plain, frames, count):
    for asker in (generator, plain):
        found = asker.suggest(frames[0], "art", count, type="why")
        assert len(found) == count and outcome(found[0]) == outcome(asker.ask(frames[0], "art", type="why"))
        assert not any(alike(a.text, b.text) for a, b in itertools.combinations(found, 2))
        assert all(q.text.startswith("Why ") and q.knowledge in [c.fact for c in q.candidates] for q in found)


def test_a_rewording_is_no_other_question():
    assert alike("Why do zebras have stripes?", "Why does this zebra have stripes?")
    assert not alike("Why do zebras have stripes?", "What do zebras eat?")


@pytest.mark.parametrize("count", [0, 11, 2.0, "3"])
def test_a_bad_count_is_refused(generator, frames, count):
    with pytest.raises(KcvqgError, match="count is"):
        generator.suggest(frames[0], "art", count)
