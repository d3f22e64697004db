"""Which base models a set of weights belongs to, and how large its trained parts are."""

from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from pydantic import BaseModel

from kcvqg.bundle import Source
from kcvqg.errors import KcvqgError

VISION = {
    "siglip": Source(
        name="google/siglip-base-patch16-224", revision="7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
    ),
    "clip": Source(name="openai/clip-vit-base-patch16"),  # pinned to its newest commit when training starts
}


class Recipe(BaseModel, frozen=True):
    vision: Source = VISION["siglip"]
    decoder: Source = Source(
        name="distilbert/distilgpt2", revision="2290a62682d06624634c1f46a6ad5be0f47f38aa"
    )
    fact_encoder: Source = Source(
        name="facebook/bart-base", revision="aadd2ab0ae0c8268c7c9693540e9904811f36177"
    )
    llm: Source = Source(
        name="HuggingFaceTB/SmolLM2-360M-Instruct", revision="a10cc1512eabd3dde888204e902eca88bddb4951"
    )
    cross_heads: int = 5
    cross_head_width: int = 64
    decoder_rank: int = 32
    llm_rank: int = 4

    @property
    def sources(self) -> dict[str, Source]:
        return {name: value for name, value in self if isinstance(value, Source)}


def source_file(source: Source, name: str, *, offline: bool = False) -> Path:
    if Path(source.name).is_absolute():
        return Path(source.name) / name
    try:
        return Path(hf_hub_download(source.name, name, revision=source.revision, local_files_only=offline))
    except OSError as error:
        raise _unavailable(source, error) from error


def pinned(source: Source) -> Source:
    if source.revision or Path(source.name).is_absolute():
        return source
    return Source(name=source.name, revision=source_file(source, "config.json").parent.name)


def load_pretrained(source: Source, *, causal: bool = False, offline: bool = False) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    loader = transformers.AutoModelForCausalLM if causal else transformers.AutoModel
    try:
        model = loader.from_pretrained(
            source.name,
            revision=source.revision,
            dtype=torch.float32,
            trust_remote_code=False,
            local_files_only=offline,
        )
    except OSError as error:
        raise _unavailable(source, error) from error
    return model


def _unavailable(source: Source, error: OSError) -> KcvqgError:
    return KcvqgError(f"cannot get {source.name} ({error}): the first export needs to reach huggingface.co")
