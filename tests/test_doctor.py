import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from safetensors.numpy import load_file, save_file
from typer.testing import CliRunner

from kcvqg import devices
from kcvqg.bundle import FORMAT, MANIFEST, REFERENCE, Bundle
from kcvqg.cli import app
from kcvqg.doctor.packages import check_packages
from kcvqg.errors import DeviceError
from kcvqg.ort_engine import OrtEngine
from kcvqg_export.writer import seal


def doctor(bundle, *options):
    """The findings by status, then by check."""
    done = CliRunner().invoke(app, ["doctor", "--json", "--bundle", str(bundle), *map(str, options)])
    report = json.loads(done.stdout)
    found = {"ok": {}, "note": {}, "skipped": {}, "fault": {}}
    for each in report["findings"]:
        found[each["status"]].setdefault(each["check"], []).append(each["detail"])
        assert each["fix"] or each["status"] != "fault"
    assert (done.exit_code, report["ok"]) == ((1, False) if found["fault"] else (0, True))
    return found


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "copy")


def graphs(bundle):
    return {f"graph {name}" for name in Bundle.open(bundle).manifest.graphs}


def test_a_sound_bundle_passes_every_check(bundle):
    found = doctor(bundle)
    assert not found["fault"] and not found["skipped"]
    assert found["ok"].keys() >= {"bundle", "files", "device cpu", "question", *graphs(bundle)}
    assert found["ok"]["question"][0].endswith("?")
    assert all("--target gpu" in found["note"][f"device {name}"][0] for name in devices.GPU_DEVICES)


def test_every_damaged_file_is_named_and_the_other_graphs_still_run(bundle, copy):
    flipped = bytearray((copy / "llm.onnx.data").read_bytes())
    flipped[len(flipped) // 2] ^= 1
    (copy / "llm.onnx.data").write_bytes(flipped)
    (copy / "decoder.onnx").write_bytes(b"cut")
    (copy / "tags.safetensors").unlink()
    found = doctor(copy)
    assert found["fault"].keys() == {"files"}
    cut, changed, missing = found["fault"]["files"]
    assert "decoder.onnx has 3 bytes" in cut and "llm.onnx.data does not match" in changed
    assert "tags.safetensors (No such file" in missing
    assert found["skipped"].keys() == {"graph llm", "graph decoder", "question"}
    assert found["ok"].keys() >= graphs(bundle) - found["skipped"].keys()


@pytest.mark.parametrize("factor", [-1, np.nan])
def test_a_graph_that_misses_its_reference_is_a_fault(bundle, copy, factor):
    arrays = load_file(copy / REFERENCE)
    wrong = {name: factor * array for name, array in arrays.items() if name.startswith("vision/output/")}
    save_file(arrays | wrong, copy / REFERENCE)
    (copy / MANIFEST).unlink()
    seal(replace(Bundle.open(bundle), path=copy))
    found = doctor(copy)
    assert found["fault"].keys() == {"graph vision"} and "question" in found["ok"]


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [(None, "no bundle at"), ("{", "is damaged"), (f'{{"format": {FORMAT + 1}}}', "upgrade kcvqg")],
)
def test_without_a_manifest_the_packages_are_still_checked(tmp_path, manifest, cause):
    if manifest:
        (tmp_path / MANIFEST).write_text(manifest)
    found = doctor(tmp_path)
    assert cause in found["fault"]["bundle"][0] and "packages" in found["ok"]


def test_the_text_gives_each_fault_its_fix(tmp_path):
    done = CliRunner().invoke(app, ["doctor", "--bundle", str(tmp_path)])
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[2].startswith("fault bundle no bundle at") and lines[3].startswith("fix: point --bundle")
    assert (done.exit_code, lines[-1]) == (1, "Faults: 1")


def test_the_operators_facts_are_part_of_the_question(bundle, tmp_path):
    (facts := tmp_path / "facts.csv").write_text("object,topic\ncat,art\n")
    assert "facts.csv" in doctor(bundle, "--facts", facts, "--no-llm")["fault"]["question"][0]


def test_a_device_that_is_named_or_the_only_one_must_start(bundle, monkeypatch):
    assert doctor(bundle, "--device", "cuda")["fault"].keys() == {"device cuda"}
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    found = doctor(bundle)
    assert "`cpu` extra" in found["fault"]["device cpu"][0] and "question" in found["skipped"]


@pytest.mark.parametrize(("working", "faults"), [(None, {"devices"}), ("cuda", set())])
def test_a_gpu_bundle_needs_one_gpu_device(gpu_bundle, monkeypatch, working, faults):
    def gpu_engine(device, bundle):
        if device != working:
            raise DeviceError(f"{device} is broken")
        return OrtEngine(bundle)

    monkeypatch.setattr(devices, "gpu_engine", gpu_engine)
    found = doctor(gpu_bundle)
    assert found["fault"].keys() == faults and found["note"]["device torch"] == ["torch is broken"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(name, version, module):
        (info := tmp_path / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        (info / "top_level.txt").write_text(module)
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_clashing_and_old_packages_come_with_their_commands(install):
    install("onnxruntime-directml", "99", "onnxruntime")
    install("onnxruntime-genai", "1", "onnxruntime_genai")
    install("numpy", "1.26.4", "numpy")
    install("Pillow", "99", "PIL")  # the same package in two places is no clash
    clash, old = (each for each in check_packages() if each.status == "fault")
    assert "pip uninstall onnxruntime onnxruntime-directml`" in clash.fix
    assert "numpy is 1.26.4" in old.detail
    wanted = Requirement(old.fix.removeprefix("run `pip install '").removesuffix("'`"))
    assert wanted.name == "numpy" and "1.26.4" not in wanted.specifier and np.__version__ in wanted.specifier


def test_an_unreadable_file_gets_another_fix_than_a_damaged_one(bundle, monkeypatch):
    def refuse(path, *arguments, **options):
        if path.name == REFERENCE:
            raise PermissionError(13, "Permission denied")
        return allow(path, *arguments, **options)

    allow = Path.open
    monkeypatch.setattr(Path, "open", refuse)
    assert "chmod" in CliRunner().invoke(app, ["doctor", "--bundle", str(bundle)]).stdout
