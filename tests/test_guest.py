"""Living inside another program: its streams, threads, forks and memory."""

import gc
import subprocess
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import FunctionType, ModuleType

import pytest
from cachetools import LRUCache

from bench.soak import resident_mib
from kcvqg import KcvqgError, QuestionGenerator, Request, briefs, memo, wording
from kcvqg.bundle import Bundle
from kcvqg.heap import trim_heap
from kcvqg.ort_engine import OrtEngine
from kcvqg.quiet import warnings_ignored
from kcvqg_export import SAMPLE_PHOTO
from outcomes import outcome

TRIPLET = ("[MASK]", "IsA", "pet")


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_it_is_silent_idles_and_survives_forks(bundle):
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("host_app.py"), bundle], capture_output=True
    )
    assert (done.stderr.decode(), done.stdout, done.returncode) == ("", b"", 0)


def test_other_threads_keep_their_warnings():
    with warnings.catch_warnings(record=True, action="always") as heard, warnings_ignored():
        warnings.warn("ours", stacklevel=1)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(warnings.warn, "the host's").result()
    assert [str(each.message) for each in heard] == ["the host's"]


def test_threads_may_mix_every_kind_of_call(bundle, frames):
    def calls(generator, frame):
        scene = generator.see(frame)
        questions = [*generator.suggest(scene, "art", 2), generator.ask_for(frame, TRIPLET)]
        questions += generator.ask_many([Request(scene, "history"), Request(frame, "art", "why")])
        return list(map(outcome, questions))

    shared, alone = (QuestionGenerator.load(bundle, knowledge="scene") for _ in range(2))
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(calls, [shared] * 6, frames))
    assert found == [calls(alone, frame) for frame in frames[:6]]


def test_closing_frees_the_models_whatever_the_caller_keeps(bundle, frames, no_collector):
    engine = OrtEngine(opened := Bundle.open(bundle))
    alive = weakref.ref(engine)
    with QuestionGenerator(opened, engine, "scene") as generator:
        del engine
        scene = generator.see(frames[0])
        waiting = generator.ask_many(Request(scene, "art") for _ in range(9))
        question = next(waiting)
        with pytest.raises(KcvqgError) as kept:
            generator.ask(b"junk", "art")
        with pytest.raises(KcvqgError, match="no triplet") as late:  # a random decoder writes none
            generator.parse(scene, "Why?")
        going_on = generator.ask_each([Request(b"junk", "art"), Request(scene, "art")])
        errors = [kept.value, late.value, next(going_on)]
        assert alive()
    assert not alive() and all(errors) and question.attention.sum() == pytest.approx(1)
    generator.close()
    for call in (
        lambda: generator.ask(scene, "art"),
        lambda: generator.see(frames[0]),
        lambda: list(waiting),
        lambda: next(going_on),
    ):
        with pytest.raises(KcvqgError, match="closed"):
            call()


def test_closing_lets_a_running_request_end(bundle, generator, frames, no_collector):
    running, closed = threading.Event(), threading.Event()

    class Slow(OrtEngine):
        def pixels(self, frame):
            running.set()
            closed.wait()
            return super().pixels(frame)

    shared = QuestionGenerator(opened := Bundle.open(bundle), Slow(opened))
    alive = weakref.ref(shared._stages.engine)
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(shared.ask, frames[0], "art")
        running.wait()
        shared.close()
        closed.set()
    assert outcome(asked.result()) == outcome(generator.ask(frames[0], "art")) and not alive()


def test_closing_gives_the_memory_back_to_the_system(real_bundle, no_collector):
    trim_heap()
    before = resident_mib()
    with QuestionGenerator.load(real_bundle, llm=False) as generator:
        scene = generator.see(SAMPLE_PHOTO)
        generator.ask(scene, "art")
        loaded = resident_mib()
    assert resident_mib() - before < 0.15 * (loaded - before)


def references(root):
    """How many there are among the objects that `root` reaches, short of modules and classes."""
    seen, pending, count = {id(root)}, [root], 0
    while pending:
        each = pending.pop()
        found = each.__closure__ or () if isinstance(each, FunctionType) else gc.get_referents(each)
        count += len(found)
        pending += (new for new in found if id(new) not in seen and not isinstance(new, ModuleType | type))
        seen.update(map(id, found))
    return count


@pytest.mark.parametrize("knowledge", ["objects", "scene"])
def test_everything_that_a_generator_keeps_is_bounded(bundle, frames, knowledge, monkeypatch):
    monkeypatch.setattr(memo, "LRUCache", lambda size: LRUCache(2))
    monkeypatch.setattr(briefs, "CACHED_WORDS", 2)
    generator, counts = QuestionGenerator.load(bundle, knowledge=knowledge), []
    # The decoder keeps its last batch, whose size depends on the texts, so both rounds end with the same one.
    for numbers in (range(8), [*range(8, 32), *range(8)]):
        requests = (Request(frames[n % 11][: 25 + n], f"topic {n}", answer=f"answer{n}") for n in numbers)
        assert len(list(generator.ask_many(requests))) == len(numbers)
        counts.append(references(generator))
    assert counts[1] - counts[0] < 24  # less than one for each further request


def test_a_request_without_a_question_loses_no_other(bundle, frames, monkeypatch, no_collector):
    def questions(self, orders, focus, write=wording.Decoder.each_question):
        if any(order.brief.topic == "doomed" for order in orders):
            raise KcvqgError("no question")
        return write(self, orders, focus)

    monkeypatch.setattr(wording.Decoder, "each_question", questions)
    requests = [Request(frames[0], topic) for topic in ("art", "doomed", "art")]
    with QuestionGenerator.load(bundle) as generator:
        alive = weakref.ref(generator._stages.engine)
        before, error, after = generator.ask_each(requests)
        found = generator.ask_many(requests)
        assert outcome(before) == outcome(after) == outcome(next(found))
        with pytest.raises(KcvqgError, match="no question"):
            next(found)
    assert str(error) == "no question" and not alive()


@pytest.mark.parametrize("threads", [1, 2])
def test_loading_keeps_to_its_threads_and_leaves_none_behind(bundle, tmp_path, threads):
    loaders, others = set(), set(threading.enumerate())

    class Watched(OrtEngine):
        def _load(self, graph):
            loaders.add(threading.current_thread())
            return super()._load(graph)

    opened = Bundle.open(bundle)
    QuestionGenerator(opened, Watched(opened, threads))
    assert len(loaders) == threads
    with pytest.raises(KcvqgError, match="missing"):
        QuestionGenerator(opened, Watched(opened, threads), facts=tmp_path / "missing.csv")
    assert set(threading.enumerate()) <= others
