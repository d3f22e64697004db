"""Optimum's ONNX export and dynamic int8 for the encoders. It runs in Optimum's own environment.

Its arguments are the folder to fill, SigLIP's folder and BART's.
"""

import platform
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import transformers
from optimum.exporters.onnx import export, model_configs
from optimum.onnxruntime import AutoQuantizationConfig, ORTQuantizer

OPSET = 20  # the first with GELU as one operator
# The patch embedding stays in fp32: ONNX Runtime's integer convolution is slower than its float one.
OPERATORS = ["MatMul", "Gather"]


def quantization() -> Any:
    """Optimum's preset for this CPU."""
    info = Path("/proc/cpuinfo")
    if platform.machine() in ("arm64", "aarch64"):
        preset = AutoQuantizationConfig.arm64
    elif info.exists() and "_vnni" in info.read_text():
        preset = AutoQuantizationConfig.avx512_vnni
    else:
        preset = AutoQuantizationConfig.avx2
    return preset(is_static=False, per_channel=True, operators_to_quantize=OPERATORS)


def write(path: Path, model: Any, config: Any) -> None:
    with TemporaryDirectory(dir=path.parent) as name:
        work = Path(name)
        export(model, config, work / "model.onnx", OPSET)
        model.config.save_pretrained(work)
        ORTQuantizer.from_pretrained(work, "model.onnx").quantize(quantization(), work)
        (work / "model_quantized.onnx").replace(path)


def main(out: Path, siglip: Path, bart: Path) -> None:
    vision = transformers.SiglipVisionModel.from_pretrained(siglip)
    write(out / "vision.onnx", vision, model_configs.SiglipVisionModelOnnxConfig(vision.config))
    text = transformers.SiglipTextModel.from_pretrained(siglip)
    write(out / "text.onnx", text, model_configs.SiglipTextOnnxConfig(text.config))
    encoder = transformers.BartModel.from_pretrained(bart).get_encoder()
    config = model_configs.BartOnnxConfig(encoder.config).with_behavior("encoder")
    write(out / "fact_encoder.onnx", encoder, config)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
