"""The CUDA kernels as source, which NVRTC compiles on the device."""

from pathlib import Path

SOURCES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.cu"))}  # by kernel name
HEADER = Path(__file__).with_name("common.cuh")
