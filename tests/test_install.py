"""The package as users install it, outside the checkout. These tests download packages and take minutes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from kcvqg import QuestionGenerator
from kcvqg_export import DATA, SAMPLE_PHOTO, SHIPPED_WEIGHTS

CHECKOUT = Path(__file__).parents[1]
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "KCVQG_BUNDLE")
}


def run(*arguments, check=True, **variables):
    done = subprocess.run(arguments, capture_output=True, text=True, cwd="/", env=ENVIRONMENT | variables)
    assert not check or done.returncode == 0, done.stderr
    return done


def install(folder, requirement):
    run(sys.executable, "-m", "venv", folder)
    run(
        folder / "bin/pip",
        "install",
        "--no-compile",
        "--constraint",
        CHECKOUT / "constraints.txt",
        requirement,
    )
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(real_bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def device(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("device"), f"{wheel}[cpu]")


def test_an_installed_package_exports_a_bundle_that_a_lean_device_runs(wheel, device, weights, tmp_path):
    full = install(tmp_path / "full", f"{wheel}[cpu,export]")
    home, ask = {"XDG_DATA_HOME": str(tmp_path / "data")}, ("ask", SAMPLE_PHOTO, "--topic", "biology")
    made = run(full / "kcvqg-export", "--weights", weights, **home).stdout.strip()
    question = run(full / "kcvqg", *ask, **home).stdout
    assert question == QuestionGenerator.load(made).ask(SAMPLE_PHOTO, "biology").text + "\n"
    moved = shutil.move(made, tmp_path / "moved")
    shutil.rmtree(tmp_path / "full")
    assert run(device / "kcvqg", *ask, "--bundle", moved).stdout == question
    shutil.rmtree(moved)


def test_the_wheel_holds_all_that_the_real_export_reads(device):
    (installed,) = device.parent.glob("lib/*/site-packages/kcvqg_export/data")
    assert SHIPPED_WEIGHTS.parent == DATA
    assert all((installed / path.name).read_bytes() == path.read_bytes() for path in DATA.iterdir())


def test_an_install_from_git_gets_what_the_wheel_holds(wheel, tmp_path):
    # The pip that comes with Python 3.11 takes no git URL without a host.
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, f"git+file://localhost{CHECKOUT}")
    with ZipFile(tmp_path / wheel.name) as built, ZipFile(wheel) as expected:
        assert sorted(built.namelist()) == sorted(expected.namelist())
        assert built.read("kcvqg_export/data/weights.safetensors") == SHIPPED_WEIGHTS.read_bytes()


def test_a_lean_device_has_no_torch_and_says_what_export_needs(device):
    assert not {"torch", "transformers"} & set(run(device / "pip", "list").stdout.split())
    done = run(device / "kcvqg-export", check=False)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "`export` extra" in done.stderr


def test_the_newest_libraries_that_pip_picks_without_constraints_work(wheel, real_bundle, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    run(tmp_path / "bin/pip", "install", "--no-compile", f"{wheel}[cpu]")
    asked = run(tmp_path / "bin/kcvqg", "ask", SAMPLE_PHOTO, "--topic", "biology", "--bundle", real_bundle)
    assert "cat" in asked.stdout and not asked.stderr
