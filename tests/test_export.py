import hashlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiny
from kcvqg import KcvqgError, QuestionGenerator
from kcvqg.bundle import Bundle
from kcvqg.ort_engine import OrtEngine
from kcvqg_export import SAMPLE_PHOTO, quantize, staging, writer
from kcvqg_export.model import Kcvqg
from kcvqg_export.staging import files_in, staged
from kcvqg_export.verify import check
from references import reference_errors


def contents(folder):
    return {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files_in(folder).items()}


def test_the_manifest_lists_every_file_with_its_hash(bundle):
    listed = {name: info.sha256 for name, info in Bundle.open(bundle).manifest.files.items()}
    assert listed | {"manifest.json": contents(bundle)["manifest.json"]} == contents(bundle)
    assert "licences/Apache-2.0.txt" in listed


def test_graphs_hold_no_paths_of_the_exporting_machine(bundle):
    for graph in (*tiny.GRAPHS, "lookahead"):
        assert b".py" not in Bundle.open(bundle).graph(graph).read_bytes()


def test_graphs_reproduce_the_bundles_references(bundle, gpu_bundle):
    assert max(reference_errors(bundle).values()) < 0.1
    assert max(reference_errors(gpu_bundle).values()) < 0.01


def test_targets_store_int8_and_fp16(bundle, gpu_bundle):
    for folder, expected in ((bundle, onnx.TensorProto.INT8), (gpu_bundle, onnx.TensorProto.FLOAT16)):
        for graph in ("text", "llm", "fact_encoder", "decoder"):
            model = onnx.load(folder / f"{graph}.onnx", load_external_data=False)
            assert max(model.graph.initializer, key=lambda tensor: np.prod(tensor.dims)).data_type == expected


def test_a_gpu_bundle_answers(gpu_bundle):
    assert (
        QuestionGenerator.load(gpu_bundle, device="cpu")
        .ask(SAMPLE_PHOTO, "art", type="why")
        .text.startswith("Why ")
    )


def test_clip_exports_and_answers(export, sources):
    q = QuestionGenerator.load(export(tiny.random_model(tiny.recipe(sources, "clip")))).ask(
        SAMPLE_PHOTO, "art"
    )
    assert q.attention.shape == (14, 14) and q.text.endswith("?")


@given(st.integers(0, 2**32 - 1), st.sampled_from([0.0, 1e-3, 1e4]))
def test_a_row_does_not_depend_on_its_neighbour(generator, seed, size):
    random, tower = np.random.default_rng(seed), generator._stages._eye._tower
    pixels = random.standard_normal((2, 3, 224, 224), np.float32)
    pixels[1] *= size
    together = tower(pixels=pixels)["patches"]
    assert np.isfinite(together).all() and np.array_equal(together[0], tower(pixels=pixels[:1])["patches"][0])


def test_smoothing_rescues_an_outlier_channel(monkeypatch):
    def error():
        torch.manual_seed(0)
        layer, x = torch.nn.Sequential(quantize.Dense(torch.randn(32, 64))), torch.randn(50, 64)
        x[:, 3] *= 300
        layer[0].weight.data[:, 3] /= 300
        expected = layer(x)
        quantize.to_int8(layer, lambda: layer(x))
        return (layer(x) - expected).norm() / expected.norm()

    smoothed = error()
    monkeypatch.setattr(quantize, "_smoothing", lambda rows, weight: torch.ones(64))
    assert smoothed < error() / 4


@pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind is not installed")
def test_int8_is_right_on_a_cpu_without_vnni(bundle, tmp_path):
    """valgrind emulates a CPU with AVX2 at most."""
    script = (
        "import sys, numpy; from kcvqg.bundle import Bundle; from kcvqg.ort_engine import OrtEngine;"
        "run = OrtEngine(Bundle.open(sys.argv[1]), 1).bind('text');"
        "numpy.save(sys.argv[2], run(tokens=numpy.arange(64).reshape(2, 32))['vector'])"
    )
    subprocess.run(
        ["valgrind", "-q", "--tool=none", sys.executable, "-c", script, bundle, tmp_path / "v"], check=True
    )
    expected = OrtEngine(Bundle.open(bundle)).bind("text")(tokens=np.arange(64).reshape(2, 32))["vector"]
    assert np.linalg.norm(np.load(tmp_path / "v.npy") - expected) < 0.02


@pytest.mark.parametrize("graph", ["text", "decoder", "discriminator"])
def test_a_graph_that_differs_fails_the_export(weights, tmp_path, monkeypatch, graph):
    export_graph = writer.export_graph

    def with_a_fault(name, module, *arguments):
        list(module.parameters())[-1].data += torch.randn(list(module.parameters())[-1].shape)
        export_graph(name, module, *arguments)

    monkeypatch.setattr(writer, "export_graph", with_a_fault)
    with pytest.raises(KcvqgError, match=f"{graph} graph differs"), staged(tmp_path / "out") as stage:
        writer.write_bundle(Kcvqg.load(weights), stage, "cpu", (), [graph])
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_nan_fails_the_check():
    with pytest.raises(KcvqgError):
        check("llm", {"logits": np.full((1, 4), np.nan)}, {"logits": np.arange(4.0)[None]}, "gpu")


def test_a_killed_export_leaves_the_bundle_whole_and_the_next_one_replaces_it(
    command, gpu_bundle, weights, tmp_path
):
    out = shutil.copytree(gpu_bundle, tmp_path / "bundle")
    arguments = ["--out", out, "--weights", weights]
    with subprocess.Popen([Path(sys.executable).with_name("kcvqg-export"), *arguments]) as process:
        while not (tmp_path / ".bundle.partial/text.onnx").exists():
            assert process.poll() is None
            time.sleep(0.05)
        with pytest.raises(KcvqgError, match="another export"), staged(out):
            pass
        os.kill(process.pid, signal.SIGKILL)
    assert contents(out) == contents(gpu_bundle)

    done = command("kcvqg-export", *arguments)
    assert (done.returncode, done.stdout) == (0, f"{out}\n") and "llm: within" in done.stderr
    assert Bundle.open(out).manifest.target == "cpu"
    assert [path for path in tmp_path.iterdir() if path.is_dir()] == [out]


def test_a_bundle_is_replaced_where_folders_cannot_be_swapped(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_exchange", lambda first, second: False)
    out = shutil.copytree(bundle, tmp_path / "bundle")
    with staged(out) as stage:
        (stage / "new").touch()
    assert list(files_in(out)) == ["new"] and [path for path in tmp_path.iterdir() if path.is_dir()] == [out]


@pytest.mark.parametrize("inside_a_bundle", [False, True])
def test_export_never_deletes_a_users_file(bundle, tmp_path, inside_a_bundle):
    out = tmp_path / "out"
    shutil.copytree(bundle, out) if inside_a_bundle else out.mkdir()
    (out / "notes.txt").write_text("mine")
    with pytest.raises(KcvqgError, match=r"notes\.txt"), staged(out):
        pass
    assert (out / "notes.txt").read_text() == "mine"


def test_the_vocabulary_is_wide_and_has_no_repeats():
    names = writer.vocabulary()
    assert len(set(names)) == len(names) > 1000
    assert all(name == " ".join(name.lower().split()) for name in names)
    assert not {"man", "woman", "boy", "girl"} & set(names)
