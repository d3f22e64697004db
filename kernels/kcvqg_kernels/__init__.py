"""The CUDA kernels as source, which NVRTC compiles on the device, each beside its NumPy reference."""

from pathlib import Path

SOURCES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.cu"))}  # by kernel name
