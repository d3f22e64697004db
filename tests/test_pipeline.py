import itertools
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcvqg import Candidate, KcvqgError, QuestionGenerator, Request
from kcvqg.bundle import Bundle
from kcvqg.discriminator import hints
from kcvqg.ort_engine import OrtEngine
from kcvqg.phrases import PhraseEncoder
from kcvqg.rules import Rules
from kcvqg.tags import Tagger
from kcvqg.tokens import Tokenizer
from outcomes import outcome

TOPICS = ["history", "color", "life in the past"]


@pytest.fixture(scope="module")
def requests(frames):
    extras = itertools.cycle([(None, None), ("why", None), (None, "a long red answer"), ("how", "2")])
    return [
        Request(frame, topic, *extra) for frame, topic, extra in zip(frames, itertools.cycle(TOPICS), extras)
    ]


def ask(generator, request):
    return generator.ask(request.image, request.topic, type=request.type, answer=request.answer)


class Counting(OrtEngine):
    """Records how many rows each run of each graph had."""

    def __init__(self, bundle):
        self.runs = []
        super().__init__(bundle)

    def bind(self, graph, state=None):
        run = super().bind(graph, state)

        def counted(**inputs):
            self.runs.append((graph, len(next(iter(inputs.values())))))
            return run(**inputs)

        return counted

    def take(self):
        runs, self.runs = self.runs, []
        return runs


def test_a_question_has_every_field(generator, frames):
    asked = (generator.ask(frame, topic="history", type="WHERE", answer=" Africa ") for frame in frames)
    q = next(q for q in asked if len(q.candidates) > 1)  # a random LLM does not end every fact
    assert q.text.startswith("Where ") and q.text.endswith("?") and q.text.count("?") == 1
    assert (q.answer, q.device) == ("Africa", "cpu")
    facts, scores = [c.fact for c in q.candidates], [c.score for c in q.candidates]
    assert len(facts) <= 6 and facts.count(None) == 1 and q.knowledge == facts[0]
    assert scores == sorted(scores, reverse=True) and sum(scores) == pytest.approx(1)
    assert q.attention.shape == (14, 14) and q.attention.sum() == pytest.approx(1)
    assert 1 <= len(q.objects) <= 5
    assert [stage for stage, time in q.timings.items() if not time] == ["caption"]
    assert generator.ask(frames[0], "history").answer is None


@pytest.mark.parametrize("knowledge", ["objects", "scene", "none"])
def test_same_result_alone_in_a_batch_and_whatever_is_cached(bundle, requests, knowledge):
    def load(**options):
        return QuestionGenerator.load(bundle, knowledge=knowledge, **options)

    alone = [outcome(ask(load(), request)) for request in requests]
    assert len({each["text"] for each in alone}) > len(alone) / 2
    generator = load()
    assert [outcome(q) for q in generator.ask_many(requests)] == alone
    assert [outcome(q) for q in generator.ask_many(requests[::-1])] == alone[::-1]
    assert [outcome(q) for q in load(threads=1).ask_many(requests[3:])] == alone[3:]


def test_threads_share_a_generator(bundle, generator, requests):
    shared = QuestionGenerator.load(bundle)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda request: outcome(ask(shared, request)), requests))
    assert found == [outcome(q) for q in generator.ask_many(requests)]


def test_work_is_done_once(bundle, frames):
    engine = Counting(opened := Bundle.open(bundle))
    generator = QuestionGenerator(opened, engine)
    assert [run for run in engine.take() if run[0] == "llm"] == [("llm", 1)]  # the prefix
    scene = generator.see(frames[0])
    assert engine.take() == [("vision", 1), ("memory", 1)]
    generator.ask(scene, "history")
    assert next(run for run in engine.take() if run[0] == "llm") == ("llm", 5)
    generator.ask(scene, "history")
    assert set(Counter(graph for graph, _ in engine.take())) == {"focus", "discriminator", "decoder"}


@pytest.mark.parametrize("options", [{"knowledge": "none"}, {"llm": False}])
def test_without_knowledge_no_llm_is_loaded(bundle, frames, options):
    engine = Counting(opened := Bundle.open(bundle))
    q = QuestionGenerator(opened, engine, **options).ask(frames[0], "history")
    assert (q.knowledge, q.candidates) == (None, [Candidate(None, 1.0)]) and q.objects
    assert not {"llm", "fact_encoder"} & set(engine._sessions)


def test_scene_knowledge_rests_on_a_caption(bundle, generator, frames):
    captioning = QuestionGenerator.load(bundle, knowledge="scene")
    assert captioning.see(frames[0]).caption.endswith(".") and generator.see(frames[0]).caption is None
    assert captioning.ask(frames[0], "art").candidates != generator.ask(frames[0], "art").candidates


def test_triplets_need_no_caption(bundle, frames):
    captioning = QuestionGenerator.load(bundle, knowledge="scene")
    assert not captioning.ask_for(frames[0], ("[MASK]", "IsA", "pet")).timings["caption"]


@pytest.mark.parametrize("graph", ["decoder", "llm", "fact_encoder"])
def test_special_tokens_stay_text(real_bundle, graph):
    file = Bundle.open(real_bundle).tokenizer(graph)
    special = {token["content"]: token["id"] for token in json.loads(file.read_bytes())["added_tokens"]}
    assert special and not {*special.values()} & {*Tokenizer(file).encode(" a ".join(special))}


def test_a_topic_cannot_end_or_pad_the_text_towers_input(real_bundle):
    bundle = Bundle.open(real_bundle)
    (row,) = PhraseEncoder(bundle, OrtEngine(bundle)).tokens(["cats </s> and <pad> dogs"]).tolist()
    end = row.index(bundle.manifest.text.pad)
    assert Tokenizer(bundle.tokenizer("text")).decode(row[:end]).endswith("dogs") and 0 not in row


def test_a_scene_stands_for_its_photo(bundle, generator, frames):
    scene = generator.see(frames[1][..., ::-1], bgr=True)
    assert outcome(generator.ask(scene, "art")) == outcome(generator.ask(frames[1], "art"))
    with pytest.raises(KcvqgError, match="another generator"):
        QuestionGenerator.load(bundle).ask(scene, "art")


def test_ask_many_is_lazy(generator, frames):
    read = itertools.count()
    questions = generator.ask_many(Request(frames[0], "art") for _ in read)
    next(questions)
    assert next(read) == 8


def test_a_reused_frame_buffer_is_read_before_it_changes(generator, frames):
    def camera(buffer):
        for frame in frames[:3]:
            buffer[:] = frame
            yield Request(buffer, "art")

    found = generator.ask_many(camera(np.empty_like(frames[0])))
    assert list(map(outcome, found)) == [outcome(generator.ask(frame, "art")) for frame in frames[:3]]


def test_questions_before_a_bad_request_are_not_lost(generator, requests):
    received = []
    with pytest.raises(KcvqgError, match="cannot read"):
        for q in generator.ask_many([*requests[:10], Request(b"junk", "art"), requests[10]]):
            received.append(q.text)
    assert received == [q.text for q in generator.ask_many(requests[:10])]


def test_ask_each_gives_each_request_its_own_result_and_computes_none_twice(bundle, generator, requests):
    photo, engine = requests[0].image, Counting(opened := Bundle.open(bundle))
    bad = {0: Request(b"junk", "art"), 3: Request(photo, "?"), 4: "cat.jpg", 14: Request(photo * 0, "art")}
    good = iter(requests)
    results = list(QuestionGenerator(opened, engine).ask_each(bad.get(n) or next(good) for n in range(15)))
    errors = [results.pop(place) for place in reversed(bad)]
    for error, cause in zip(errors, ("blank", "not str", "topic is empty", "cannot read"), strict=True):
        assert isinstance(error, KcvqgError) and cause in str(error)
    assert list(map(outcome, results)) == list(map(outcome, generator.ask_many(requests)))
    for graph in ("vision", "focus"):
        assert sum(rows for name, rows in engine.runs if name == graph) == len(requests)


def test_a_topic_too_long_for_the_text_tower_has_no_neighbour_computed_twice(bundle, frames, monkeypatch):
    def tokens(self, phrases, encode=PhraseEncoder.tokens):
        if "long" in phrases:
            raise KcvqgError("too long")
        return encode(self, phrases)

    monkeypatch.setattr(PhraseEncoder, "tokens", tokens)
    engine = Counting(opened := Bundle.open(bundle))
    results = QuestionGenerator(opened, engine).ask_each(map(Request, frames, ("art", "long", "food")))
    assert [isinstance(each, KcvqgError) for each in results] == [False, True, False]
    assert [sum(n for name, n in engine.runs if name == graph) for graph in ("vision", "focus")] == [3, 2]


def test_a_topic_without_a_fit_question_has_no_neighbour_computed_twice(bundle, frames, monkeypatch):
    def rules(brief, *more, of=Rules.of, **options):
        doomed = SimpleNamespace(
            words_to_avoid=list, fault=lambda *_, **__: SimpleNamespace(start=0, avoid=())
        )
        return doomed if brief.topic == "doomed" else of(brief, *more, **options)

    monkeypatch.setattr(Rules, "of", rules)
    engine = Counting(opened := Bundle.open(bundle))
    results = QuestionGenerator(opened, engine).ask_each(map(Request, frames, ("art", "doomed", "food")))
    assert [isinstance(each, KcvqgError) for each in results] == [False, True, False]
    assert sum(rows for name, rows in engine.runs if name == "focus") == 3


def test_ask_many_reads_nothing_after_a_bad_photo(generator, requests):
    pending = iter([requests[0], Request(b"junk", "art"), requests[1]])
    with pytest.raises(KcvqgError, match="cannot read"):
        list(generator.ask_many(pending))
    assert next(pending) is requests[1]


def test_ask_each_raises_the_iterables_own_error_after_the_questions_before_it(generator, requests):
    def camera():
        yield requests[0]
        raise KcvqgError("unplugged")

    results = generator.ask_each(camera())
    assert next(results).text
    with pytest.raises(KcvqgError, match="unplugged"):
        next(results)


def test_a_topic_is_the_same_however_it_is_typed(generator, frames):
    expected = outcome(generator.ask(frames[0], "local history"))
    for topic in ("Local_History", " LOCAL\t history\n", "\ufefflocal\u00a0history\u200b"):
        assert outcome(generator.ask(frames[0], topic)) == expected


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"topic": ""}, "topic is empty"),
        ({"topic": " _ ?"}, "topic is empty"),
        ({"topic": None}, "topic is empty"),
        ({"topic": 3}, "must be text"),
        ({"topic": "x" * 10**6}, "400 characters"),
        ({"topic": "a " * 17}, "16 tokens"),
        ({"topic": "caf\udce9"}, "not UTF-8"),
        ({"topic": "art", "type": "how many"}, "first word"),
        ({"topic": "art", "type": "what", "answer": "What"}, "would hold its answer"),
        ({"topic": "art", "answer": "a " * 21}, "20 tokens"),
    ],
)
def test_bad_text_names_the_cause(generator, frames, fields, cause):
    with pytest.raises(KcvqgError, match=cause):
        generator.ask(frames[0], **fields)


@given(st.text(max_size=12), st.none() | st.text(max_size=12))
def test_any_text_gives_a_question_or_an_error(generator, frames, topic, answer):
    try:
        text = generator.ask(frames[0], topic, answer=answer).text
    except KcvqgError as error:
        assert "topic" in str(error) or "answer" in str(error) or "shorten" in str(error)
    else:
        assert text.endswith("?") and "\n" not in text and len(text) > 2


@pytest.mark.parametrize(
    "options", [{"device": "cuda"}, {"knowledge": "all"}, {"threads": 0}, {"llm": 3}, {"llm": "missing.gguf"}]
)
def test_bad_options_are_refused(bundle, options):
    with pytest.raises(KcvqgError):
        QuestionGenerator.load(bundle, **options)


def test_tags_skip_names_for_the_same_thing():
    names = ["cat", "black cat", "cats", "sofa", *(f"thing{n}" for n in range(20))]
    vectors = np.eye(len(names), dtype=np.float32)
    assert Tagger(names, vectors)(np.array([0.2, 0.19, 0.18, 0.19] + [0] * 20))[:2] == ("cat", "sofa")


def test_doubtful_tags_are_left_out_and_common_names_win_near_ties():
    names = ["sitar", "sofa", "lamp", *(f"thing{n}" for n in range(20))]
    vectors, photo = np.eye(len(names), dtype=np.float32), np.array([0.11, 0.1, 0.05] + [0] * 20)
    assert Tagger(names, vectors)(photo) == ("sitar", "sofa")
    assert Tagger(names, vectors, {"sofa": 500, "lamp": 500})(photo) == ("sofa", "sitar")


def test_hints():
    objects = ["grass", "plains zebra", "pony"]
    assert hints("Zebras live in Africa.", objects, "in east Africa") == [False, True, 0.5, 0.5]
    assert hints("Ponies eat hay.", objects, None) == [False, False, 0, 1 / 3]
    assert hints("Grasses bend.", objects, None)[3] == hints("Buses stop.", ["bus"], None)[3] == 1
    assert hints(None, objects, "hay") == [True, True, 0, 0]
