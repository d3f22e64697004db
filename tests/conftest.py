import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import tiny
from kcvqg import QuestionGenerator
from kcvqg.ort_engine import import_onnxruntime
from kcvqg_export.writer import write_bundle

import_onnxruntime()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that parallel workers end together."""
    items.sort(key=lambda item: item.path.name != "test_training.py")


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    return tiny.save_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def weights(sources, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    tiny.random_model(tiny.recipe(sources)).save(path)
    return path


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    def export(model, target="cpu", names=tiny.NAMES):
        folder = tmp_path_factory.mktemp("bundle")
        write_bundle(model, folder, target, names)
        return folder

    return export


@pytest.fixture(scope="session")
def bundle(export, weights):
    return export(tiny.Kcvqg.load(weights))


@pytest.fixture(scope="session")
def gpu_bundle(export, weights):
    return export(tiny.Kcvqg.load(weights), "gpu")


@pytest.fixture(scope="session")
def host_kernels():
    path = Path(os.environ.get("KCVQG_HOST_KERNELS", "build/kernels/libhost_kernels.so")).resolve()
    if not path.exists():
        pytest.skip("the kernels' host build is missing; `make kernels` makes it")
    return path


@pytest.fixture(scope="module", params=["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    from host_driver import HostDriver, has_driver
    from kcvqg.gpu import cuda

    with pytest.MonkeyPatch.context() as patch:
        if request.param == "host":
            patch.setattr(cuda, "driver", HostDriver(request.getfixturevalue("host_kernels")))
        elif not has_driver():
            pytest.skip("there is no NVIDIA driver")
        yield cuda.Gpu()


@pytest.fixture(scope="session", autouse=True)
def engine_cache(tmp_path_factory):
    os.environ["KCVQG_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def generator(bundle):
    return QuestionGenerator.load(bundle)


@pytest.fixture(scope="session")
def real_bundle():
    if not os.environ.get("KCVQG_TEST_BUNDLE"):
        pytest.skip("KCVQG_TEST_BUNDLE names no bundle; `make test` exports one")
    return Path(os.environ["KCVQG_TEST_BUNDLE"]).resolve()


@pytest.fixture(scope="session")
def frames():
    random = np.random.default_rng(0)
    blocks = random.integers(0, 256, (11, 6, 8, 3), np.uint8)
    return [frame.repeat(10, 0).repeat(10, 1) for frame in blocks]


@pytest.fixture(scope="session")
def command():
    """Runs one of the installed commands."""

    def run(name, *arguments, **options):
        program = Path(sys.executable).with_name(name)
        return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, **options)

    return run
