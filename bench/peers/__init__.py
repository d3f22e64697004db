"""What a user could pick in place of kcvqg, and where `make peers` puts it."""

import hashlib
from pathlib import Path

from safetensors.numpy import load_file

FOLDER = Path(__file__).parents[2] / "build" / "peers"
SITE = "site"  # in that folder: llama-cpp-python, built for this machine
SMOLVLM = "smolvlm"
LLM_FILE, PROJECTOR_FILE = "llm.gguf", "projector.gguf"


def stock_name(weights: Path) -> str:
    """The stock pipeline holds trained weights, so its folder is named after them."""
    tensors = sorted(load_file(weights).items())
    return "stock-" + hashlib.sha256(b"".join(array.tobytes() for _, array in tensors)).hexdigest()[:12]
