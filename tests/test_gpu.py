"""The GPU engine: on each real device that starts, and everywhere with host memory in place of a GPU's."""

import gc
import logging
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from kcvqg import KcvqgError, QuestionGenerator, Request, devices
from kcvqg.bundle import MANIFEST, REFERENCE, Bundle
from kcvqg.errors import DeviceError
from kcvqg_export import SAMPLE_PHOTO
from kcvqg_export.writer import seal
from kcvqg_kernels.select_token import SEQUENCE

pytest.importorskip("cuda.bindings")
from host_driver import HostDriver, OrtOnHost, TorchOnHost, has_driver
from kcvqg.gpu import cuda
from kcvqg.gpu.engine import GpuEngine

ON_HOST = {"cuda on the host": OrtOnHost, "torch on the host": TorchOnHost}


@pytest.fixture
def driver(host_kernels, monkeypatch):
    monkeypatch.setattr(cuda, "driver", driver := HostDriver(host_kernels))
    yield driver
    gc.collect()


def on_host(folder, runner=OrtOnHost, **options):
    bundle = Bundle.open(folder)
    return QuestionGenerator(bundle, GpuEngine(bundle, "host", partial(runner, bundle)), **options)


@pytest.fixture(
    params=[*ON_HOST, *(pytest.param(name, marks=pytest.mark.gpu) for name in devices.GPU_DEVICES)]
)
def load(request, gpu_bundle):
    if request.param in ON_HOST:
        request.getfixturevalue("driver")
        return partial(on_host, gpu_bundle, ON_HOST[request.param])
    try:
        devices.gpu_engine(request.param, Bundle.open(gpu_bundle))
    except DeviceError as error:
        pytest.skip(f"{request.param}: {error}")
    return partial(QuestionGenerator.load, gpu_bundle, device=request.param)


@pytest.fixture(scope="module")
def requests(frames):
    extras = [
        ("history", None, None),
        ("color", "why", None),
        ("life in the past", None, "a long red answer"),
    ]
    return [Request(photo, *extras[n % 3]) for n, photo in enumerate([*frames, SAMPLE_PHOTO])]


def assert_alike(found, expected):
    """fp16 sums differ with the library and the batch, which turns a few of a random model's near ties."""
    pairs = list(zip(found, expected, strict=True))
    assert all(np.allclose(a.attention, b.attention, rtol=0.05) for a, b in pairs)
    facts = [({c.fact for c in a.candidates}, {c.fact for c in b.candidates}) for a, b in pairs]
    assert sum(len(a & b) - 1 for a, b in facts) >= 0.75 * sum(len(b) - 1 for _, b in facts) > 0
    assert sum(a.text == b.text for a, b in pairs) >= 0.6 * len(pairs)


@pytest.mark.parametrize("knowledge", ["objects", "scene"])
def test_questions_are_the_cpus_alone_and_in_a_batch(load, gpu_bundle, requests, knowledge):
    expected = list(QuestionGenerator.load(gpu_bundle, device="cpu", knowledge=knowledge).ask_many(requests))
    assert len({q.text for q in expected}) > len(expected) / 2
    generator = load(knowledge=knowledge)
    assert_alike([generator.ask(r.image, r.topic, type=r.type, answer=r.answer) for r in requests], expected)
    assert_alike(load(knowledge=knowledge).ask_many(requests), expected)


def test_a_scene_outlives_later_work_and_threads_share_it(load, frames):
    generator = load()
    expected = generator.ask(frames[0], "art")
    scene = generator.see(frames[0][..., ::-1], bgr=True)
    list(generator.ask_many(Request(frame, "art") for frame in frames[1:4]))
    with ThreadPoolExecutor(3) as pool:
        for q in pool.map(lambda _: generator.ask(scene, "art"), range(3)):
            assert q.text == expected.text and np.array_equal(q.attention, expected.attention)


def test_only_results_reach_the_host_and_no_token_stalls_the_gpu(driver, gpu_bundle, frames):
    generator = on_host(gpu_bundle)
    generator.ask(frames[0], "art")
    driver.calls.clear()
    generator.ask(frames[0], "history")
    sizes = {kind: [a[2] for name, a in driver.calls if kind in name] for kind in ("HtoD", "DtoH")}
    assert [size for size in sizes["HtoD"] if size > 8 * SEQUENCE.itemsize] == [frames[0].nbytes]
    assert max(sizes["DtoH"]) <= 5 * SEQUENCE.itemsize  # the facts
    names = [name for name, _ in driver.calls]
    assert names.count("cuStreamSynchronize") == 3  # the embedding, the attention map, the scores
    assert names.count("cuEventSynchronize") > 10
    for name, arguments in driver.calls:
        if name == "cuEventRecord":
            newest = int(arguments[0])
        elif name == "cuEventSynchronize":
            assert int(arguments[0]) != newest  # a later step is already queued


def test_the_next_photos_are_read_while_a_batch_runs(driver, gpu_bundle, frames):
    generator, reading = on_host(gpu_bundle, knowledge="none"), threading.Event()
    expected = [generator.ask(frame, "art").attention for frame in frames]
    held = generator._stages.engine.submit(lambda: reading.wait(60))

    def camera(buffer):
        for number, frame in enumerate(frames):
            buffer[:] = frame
            if number == 10:  # past the first batch, which the GPU has yet to start
                reading.set()
            yield Request(buffer, "art")
        yield Request(b"junk", "art")

    received = []
    with pytest.raises(KcvqgError, match="cannot read"):
        for q in generator.ask_many(camera(np.empty_like(frames[0]))):
            received.append(q.attention)
    assert held.result() and np.allclose(received, expected, rtol=1e-3)


def test_device_memory_stays_flat_and_is_freed(driver, gpu_bundle, frames):
    generator = on_host(gpu_bundle)
    counts = []
    for _ in range(3):
        list(generator.ask_many(Request(frame[: 30 + n], "art") for n, frame in enumerate(frames[:3])))
        counts.append(len(driver.blocks))
    assert counts[1] == counts[2]
    del generator
    gc.collect()
    assert not driver.blocks


def test_closing_frees_the_device_and_its_thread_while_a_scene_is_kept(driver, gpu_bundle, frames):
    others = set(threading.enumerate())
    with on_host(gpu_bundle) as generator:
        (worker,) = set(threading.enumerate()) - others
        scene = generator.see(frames[0])
        generator.ask(scene, "art")
        with pytest.raises(KcvqgError, match="blank"):
            generator.see(np.zeros_like(frames[0]))
    worker.join(60)
    assert not worker.is_alive() and not driver.blocks


def test_a_graph_that_differs_from_its_reference_is_not_used(driver, gpu_bundle, tmp_path):
    copy = shutil.copytree(gpu_bundle, tmp_path / "copy")
    stored = load_file(copy / REFERENCE)
    save_file(stored | {"llm/output/next_logits": 1.1 * stored["llm/output/next_logits"]}, copy / REFERENCE)
    (copy / MANIFEST).unlink()
    seal(Bundle(copy, Bundle.open(gpu_bundle).manifest))
    with pytest.raises(DeviceError, match=r"llm graph.*differ from the bundle's references by 9"):
        on_host(copy)


def test_the_basic_graph_stands_in_for_one_that_does_not_load(driver, gpu_bundle, frames, tmp_path):
    copy = shutil.copytree(gpu_bundle, tmp_path / "copy")
    for graph in Bundle.open(copy).manifest.graphs:
        (path := copy / f"{graph}.onnx").write_bytes(bytes(path.stat().st_size))
    asked = [Request(frame, "art") for frame in frames[:5]]
    assert_alike(on_host(copy).ask_many(asked), on_host(gpu_bundle).ask_many(asked))


def test_after_a_fork_it_fails_clearly(driver, gpu_bundle, frames, monkeypatch):
    generator = on_host(gpu_bundle, knowledge="none")
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(KcvqgError, match="fork"):
        generator.ask(frames[0], "art")


def test_auto_takes_the_best_device_that_works(driver, gpu_bundle, frames, monkeypatch):
    from kcvqg.gpu import ort_runner, tensorrt_runner

    def refuse(*_):
        raise DeviceError("no")

    monkeypatch.setattr(tensorrt_runner.Runner, "load", refuse)
    monkeypatch.setattr(ort_runner, "Runner", OrtOnHost)
    assert QuestionGenerator.load(gpu_bundle).ask(frames[0], "art").device == "cuda"
    with pytest.raises(DeviceError):
        QuestionGenerator.load(gpu_bundle, device="tensorrt")


def test_a_missing_library_is_named(driver, gpu_bundle, monkeypatch):
    monkeypatch.setitem(devices.GPU_DEVICES, "tensorrt", ("absent_library", "its extra"))
    with pytest.raises(DeviceError, match=r"absent_library.*install its extra"):
        QuestionGenerator.load(gpu_bundle, device="tensorrt")


def test_a_librarys_own_error_becomes_ours(driver, gpu_bundle):
    engine = on_host(gpu_bundle, knowledge="none")._stages.engine
    with pytest.raises(DeviceError, match="ZeroDivisionError"):
        engine.submit(lambda: 1 / 0).result()


@pytest.mark.skipif(has_driver(), reason="this machine has an NVIDIA driver")
class TestWithoutAGpu:
    @pytest.mark.parametrize("device", devices.GPU_DEVICES)
    def test_a_named_device_says_what_is_missing(self, device, bundle, gpu_bundle):
        with pytest.raises(KcvqgError, match="no NVIDIA GPU"):
            QuestionGenerator.load(gpu_bundle, device=device)
        with pytest.raises(KcvqgError, match="--target gpu"):
            QuestionGenerator.load(bundle, device=device)

    @pytest.mark.parametrize(("device", "cause"), [("cuda", "no CUDA provider"), ("torch", "CUDA build")])
    def test_a_library_for_the_cpu_never_stands_in(self, driver, gpu_bundle, device, cause):
        with pytest.raises(KcvqgError, match=cause):
            QuestionGenerator.load(gpu_bundle, device=device)

    def test_auto_says_that_it_took_the_cpu(self, gpu_bundle, frames, caplog):
        assert QuestionGenerator.load(gpu_bundle).ask(frames[0], "art").device == "cpu"
        assert [(r.levelno, "no NVIDIA GPU" in r.message) for r in caplog.records if r.name == "kcvqg"] == [
            (logging.WARNING, True)
        ]

    def test_building_ahead_gets_one_line(self, command, gpu_bundle):
        done = command("kcvqg", "engines", "--bundle", gpu_bundle)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "no NVIDIA GPU" in done.stderr
