"""The shipped weights on the real base models."""

from itertools import combinations

import pytest

from kcvqg import QuestionGenerator, Request
from kcvqg.personal import find_personal
from kcvqg.reference import TOLERANCE
from kcvqg.variety import alike
from kcvqg_export import DATA, SAMPLE_PHOTO
from outcomes import outcome
from references import reference_errors

PHOTOS = {"cat": SAMPLE_PHOTO, "coffee": DATA / "coffee.jpg", "rocket": DATA / "rocket.jpg"}


@pytest.fixture(scope="module")
def real(real_bundle):
    return QuestionGenerator.load(real_bundle)


def test_graphs_reproduce_the_references(real_bundle):
    assert max(reference_errors(real_bundle).values()) < TOLERANCE["cpu"]


def test_tags_name_the_subject(real):
    assert real.see(PHOTOS["cat"]).objects[0] == "cat"
    assert "rocket" in real.see(PHOTOS["rocket"]).objects


def test_an_open_topic_gets_a_question_that_uses_a_fact(real):
    q = real.ask(SAMPLE_PHOTO, "biology")
    assert "cat" in q.knowledge.lower() and "cat" in q.text.lower() and "biology" not in q.text.lower()


def test_suggestions_rest_on_different_facts(real):
    found = real.suggest(PHOTOS["coffee"], "chemistry", 3)
    assert len({q.knowledge for q in found} - {None}) == len({q.text for q in found}) == 3


@pytest.mark.parametrize("topic", ["history", "color", "counting"])
def test_there_are_more_suggestions_than_facts(real, topic):
    found = [q.text for q in real.suggest(PHOTOS["coffee"], topic, 10)]
    assert len(found) == 10 and not any(alike(*pair) for pair in combinations(found, 2))


def test_an_operators_object_and_fact_shape_the_question(real_bundle, tmp_path):
    (path := tmp_path / "facts.csv").write_text(
        "object,topic,fact,answer\n"
        "tabby cat,local history,Tabby cats guarded the grain in our mill until 1950,1950\n"
        "astrolabe,local history,Sailors steered by the astrolabe,sailors\n"
    )
    generator = QuestionGenerator.load(real_bundle, facts=path, llm=False)
    q = generator.ask(SAMPLE_PHOTO, "Local history")
    assert (q.objects[0], q.answer) == ("tabby cat", "1950") and "guard" in q.text and "1950" not in q.text
    assert generator.ask(PHOTOS["rocket"], "local history").knowledge is None


def test_a_triplet_becomes_a_question_and_a_question_a_triplet(real, real_bundle, command):
    text = real.ask_for(PHOTOS["coffee"], ("[MASK]", "UsedFor", "stir coffee")).text
    assert "stir" in text and "spoon" not in text
    done = command("kcvqg", "parse", PHOTOS["coffee"], "What is the cup used for?", "--bundle", real_bundle)
    assert done.stdout.split("\t")[:2] == ["cup", "UsedFor"]


@pytest.mark.parametrize("answer", ["brushing teeth", "female", "cutting hair"])
def test_an_answer_that_invites_a_personal_question_gets_another(real, answer):
    for topic in ("activity recognition", "gender"):
        text = real.ask(PHOTOS["coffee"], topic, type="what", answer=answer).text
        assert not find_personal(text, invited=True)


def test_type_and_answer_steer_the_question(real):
    assert real.ask(SAMPLE_PHOTO, "counting", type="how", answer="1").text.startswith("How many")
    text = real.ask(SAMPLE_PHOTO, "color", answer="green").text
    assert text.startswith("What color") and "cat" in text


def test_the_scene_is_captioned(real_bundle):
    generator = QuestionGenerator.load(real_bundle, knowledge="scene")
    scene = generator.see(SAMPLE_PHOTO)
    assert "cat" in scene.caption and len(generator.ask(scene, "history").candidates) > 1


def test_same_result_alone_and_in_a_batch(real, real_bundle):
    requests = [
        Request(photo, topic) for topic in ("history", "color", "road safety") for photo in PHOTOS.values()
    ]
    alone = [outcome(real.ask(request.image, request.topic)) for request in requests]
    assert list(map(outcome, QuestionGenerator.load(real_bundle).ask_many(requests[::-1]))) == alone[::-1]
