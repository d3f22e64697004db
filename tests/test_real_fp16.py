"""The real models in fp16, on real photos.

ONNX Runtime's CPU provider computes fp16 graphs in fp32, which would hide an overflow. PyTorch does not.
"""

import os
from functools import partial

import pytest
import torch

from kcvqg import QuestionGenerator, Request
from kcvqg.bundle import WEIGHTS, Bundle
from kcvqg.reference import TOLERANCE, relative_error, run_graph
from kcvqg_export import DATA, layers
from kcvqg_export.lora import merge_adapters
from kcvqg_export.model import Kcvqg
from kcvqg_export.quantize import to_fp16
from kcvqg_export.samples import calibration_inputs
from kcvqg_export.torch_engine import TorchEngine

HEADROOM = 2


@pytest.fixture(scope="module")
def opened():
    if not os.environ.get("KCVQG_TEST_GPU_BUNDLE"):
        pytest.skip("KCVQG_TEST_GPU_BUNDLE names no bundle; `make test` exports one")
    return Bundle.open(os.environ["KCVQG_TEST_GPU_BUNDLE"])


@pytest.fixture
def model(opened):
    merge_adapters(model := Kcvqg.load(opened.path / WEIGHTS, offline=True))
    return model


def test_the_graphs_ask_what_fp32_asks(opened, model):
    requests = [Request(photo, "history") for photo in sorted(DATA.glob("*.jpg"))]
    expected = list(QuestionGenerator(opened, TorchEngine(opened, model)).ask_many(requests))
    found = list(QuestionGenerator.load(opened.path, device="cpu").ask_many(requests))
    assert [(q.objects[0], q.text) for q in found] == [(q.objects[0], q.text) for q in expected]


class HalfCaches(TorchEngine):
    def put(self, array):
        return super().put(array).half()


def test_no_layer_comes_near_overflow(opened, model, monkeypatch):
    inputs = {
        graph: {name: each[name][:2] for name in opened.manifest.graphs[graph].inputs}
        for graph, each in calibration_inputs(model, "gpu").items()
    }

    def results(engine):
        caches = opened.manifest.caches
        return {
            g: run_graph(engine, partial(engine.bind, g), each, caches.get(g)) for g, each in inputs.items()
        }

    expected, peaks, attend = results(TorchEngine(opened, model)), [], layers.attend
    to_fp16(model)
    for module in model.modules():
        if isinstance(module, layers.Dense):
            module.register_forward_hook(lambda _, x, y: peaks.extend([x[0].abs().max(), y.abs().max()]))

    def with_scores(query, key, *rest):
        grouped = query.float().reshape(*key.shape[:2], -1, key.shape[3])
        peaks.append((grouped @ key.float().mT).abs().max() / key.shape[3] ** 0.5)
        return attend(query, key, *rest)

    monkeypatch.setattr(layers, "attend", with_scores)
    found = results(HalfCaches(opened, model))
    assert all(relative_error(found[graph], expected[graph]) < TOLERANCE["gpu"] for graph in inputs)
    assert HEADROOM * max(map(float, peaks)) < torch.finfo(torch.float16).max
