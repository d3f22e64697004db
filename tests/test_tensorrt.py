"""TensorRT-RTX parses and builds without a GPU. Running an engine needs one: see test_gpu.py."""

import os
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest

from kcvqg.bundle import Bundle
from kcvqg.errors import DeviceError
from tiny import GRAPHS

pytest.importorskip("tensorrt_rtx")
from kcvqg.gpu import tensorrt_runner
from kcvqg.gpu.engine import LARGE_BATCH, graph_rows
from kcvqg.gpu.engine_cache import cache_folder
from kcvqg.gpu.tensorrt_library import build, profiles


@pytest.fixture(scope="module")
def buildable(request):
    """`make engines-check` names the real bundle."""
    return Bundle.open(os.environ.get("KCVQG_ENGINES_BUNDLE") or request.getfixturevalue("gpu_bundle"))


@pytest.mark.parametrize("spelling", [0, 1], ids=["fused", "basic"])
@pytest.mark.parametrize("graph", GRAPHS)
def test_every_graph_builds(buildable, graph, spelling):
    shapes = profiles(buildable, graph, graph_rows(graph, LARGE_BATCH))
    engine = build(buildable.spellings(graph)[spelling], shapes)
    assert engine.nbytes > 0.5 * buildable.manifest.files[f"{graph}.onnx.data"].size


def test_an_int8_graph_is_refused_with_the_reason(bundle):
    with pytest.raises(DeviceError, match=r"cannot parse decoder\.onnx \(.+\)"):
        build(bundle / "decoder.onnx", [])


@pytest.mark.parametrize("graph", GRAPHS)
def test_basic_graphs_are_valid_in_the_opset_of_tensorrt_10(gpu_bundle, graph):
    path = Bundle.open(gpu_bundle).spellings(graph)[1]
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path, load_external_data=False)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 20)] and not model.functions


class TestCache:
    """Real builds. In place of running an engine, `verify` gets its bytes."""

    @pytest.fixture(autouse=True)
    def builds(self, monkeypatch, tmp_path):
        monkeypatch.setenv("KCVQG_CACHE", str(tmp_path))
        monkeypatch.setattr(tensorrt_runner.Runner, "planner", lambda self, engine: bytes(engine))
        built = []
        monkeypatch.setattr(
            tensorrt_runner, "build", lambda path, shapes: built.append(path.name) or build(path, shapes)
        )
        return built

    def load(self, folder, gpu="A", refusals=0, bundle=None):
        def verify(engine):
            nonlocal refusals
            if (refusals := refusals - 1) >= 0:
                raise DeviceError("wrong results")
            return engine

        runner = tensorrt_runner.Runner(
            bundle or Bundle.open(folder), SimpleNamespace(name=gpu, architecture=86)
        )
        return runner.load("memory", 8, verify)

    def test_an_engine_is_built_once_with_progress(self, gpu_bundle, builds, caplog):
        assert self.load(gpu_bundle) == self.load(gpu_bundle) and builds == ["memory.onnx"]
        assert caplog.text.count("Building a TensorRT engine for memory.onnx") == 1
        assert len(list(cache_folder().iterdir())) == 1

    def test_another_graph_version_or_gpu_gets_its_own(self, gpu_bundle, builds, monkeypatch):
        self.load(gpu_bundle)
        self.load(gpu_bundle, gpu="B")
        retrained = Bundle.open(gpu_bundle)
        retrained.manifest.files["memory.onnx.data"].sha256 = "other"
        self.load(gpu_bundle, bundle=retrained)
        monkeypatch.setattr(tensorrt_runner, "VERSION", "tensorrt 99")
        self.load(gpu_bundle)
        assert len(builds) == 4

    @pytest.mark.parametrize("damage", [lambda d: b"", lambda d: d[:-9], lambda d: d[:99] + b"??" + d[101:]])
    def test_a_damaged_engine_is_rebuilt(self, gpu_bundle, builds, damage):
        self.load(gpu_bundle)
        (path,) = cache_folder().iterdir()
        path.write_bytes(damage(path.read_bytes()))
        assert self.load(gpu_bundle) == self.load(gpu_bundle) and len(builds) == 2

    def test_an_engine_with_wrong_results_is_rebuilt_and_never_kept(self, gpu_bundle, builds):
        with pytest.raises(DeviceError, match="memory graph: wrong results"):
            self.load(gpu_bundle, refusals=2)
        assert builds == ["memory.onnx", "memory.basic.onnx"] and not cache_folder().exists()
        self.load(gpu_bundle)
        self.load(gpu_bundle, refusals=1)
        assert len(builds) == 4

    def test_an_unwritable_cache_only_costs_time(self, gpu_bundle, monkeypatch, caplog):
        monkeypatch.setenv("KCVQG_CACHE", str(Path(__file__)))
        assert self.load(gpu_bundle) and "KCVQG_CACHE" in caplog.text
