"""Our TensorRT calls against the signatures in each supported release's own bindings.

TensorRT 10 and 11 do not start without a GPU, but their bindings import beside empty libraries. stubgen
reads the signatures from them, and mypy holds our modules to those.
"""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
LINKED = ("getNvOnnxParserVersion", "getPluginRegistry", "getBuilderPluginRegistry", "initLibNvInferPlugins")
STUBGEN = """
import os, sys
sys.setdlopenflags(os.RTLD_LAZY)
from mypy.stubgenc import InspectionStubGenerator
generator = InspectionStubGenerator(sys.argv[1], [])
generator.generate_module()
print(generator.output())
"""
MISTAKES = """
import tensorrt as trt
def run(context: trt.IExecutionContext) -> None:
    context.execute_async_v2([], 0)
    context.set_device_memory(0)
    context.set_tensor_address(0, 0)
"""


def binding(release):
    if release == "rtx":
        pytest.importorskip("tensorrt_rtx")
        return Path(find_spec("tensorrt_rtx_bindings").origin).with_name("tensorrt_rtx.so")
    if not (path := CHECKOUT / f"build/tensorrt-{release}/tensorrt_bindings/tensorrt.so").exists():
        pytest.skip(f"TensorRT {release}'s bindings are missing; `make test` fetches them")
    return path


@pytest.mark.parametrize("release", ["10", "11", "rtx"])
def test_calls_match_the_bindings(release, tmp_path):
    library, native, stubs = binding(release), tmp_path / "native", tmp_path / "stubs"
    native.mkdir(), stubs.mkdir()
    if release == "rtx":
        module = "tensorrt_rtx_bindings.tensorrt_rtx"
        script = "import tensorrt_rtx" + STUBGEN
    else:
        module, script = "tensorrt", STUBGEN
        shutil.copy(library, native)
        (native / "empty.c").write_text("".join(f"void {name}() {{}}" for name in LINKED))
        for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
            subprocess.run(
                ["cc", "-shared", "empty.c", "-o", f"lib{name}.so.{release}"], cwd=native, check=True
            )
    environment = os.environ | {"PYTHONPATH": str(native), "LD_LIBRARY_PATH": str(native)}
    text = subprocess.check_output([sys.executable, "-c", script, module], env=environment, text=True)
    text = re.sub(r"(= \.\.\., \w+: [\w.]+)(?=[,)])", r"\1 = ...", text)  # C++ may omit a later default
    (stubs / "tensorrt.pyi").write_text(f"# mypy: ignore-errors\n{text}\n__version__: str\n")
    (tmp_path / "mistakes.py").write_text(MISTAKES)

    options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", "--no-error-summary"]
    options.append(f"--always-{str(release == 'rtx').lower()}=RTX")
    files = [*CHECKOUT.glob("runtime/kcvqg/gpu/tensorrt_*.py"), tmp_path / "mistakes.py"]
    paths = os.pathsep.join(map(str, [stubs, CHECKOUT / "runtime", CHECKOUT / "kernels"]))
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, *files],
        env=os.environ | {"MYPYPATH": paths},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    errors = [line for line in checked.stdout.splitlines() if ": error:" in line]
    assert [line for line in errors if not line.startswith("mistakes.py")] == []
    assert len(errors) == 3, checked.stdout + checked.stderr
