"""The PyTorch modules, the trained weights, and the export to a bundle."""

from pathlib import Path

DATA = Path(__file__).parent / "data"
SHIPPED_WEIGHTS = DATA / "weights.safetensors"
SAMPLE_PHOTO = DATA / "cat.jpg"
