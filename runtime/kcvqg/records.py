"""What goes into the pipeline and what comes out."""

import os
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
from PIL import Image

from kcvqg.engine import Tensor

Knowledge = Literal["objects", "scene", "none"]
File = str | os.PathLike[str]
Picture = File | bytes | Image.Image | np.ndarray


@dataclass(frozen=True, eq=False)
class Scene:
    """A photo after the vision pass. The generator that made it takes it in place of an image."""

    objects: tuple[str, ...]
    caption: str | None
    patches: Tensor = field(repr=False)  # [patches, width]
    keys: Tensor = field(repr=False)  # [heads, patches, head width], for the decoder's cross-attention
    values: Tensor = field(repr=False)
    owner: object = field(repr=False)


@dataclass(frozen=True)
class Request:
    """One question to ask. `type` is its first word and `answer` what it should lead to."""

    image: Picture | Scene
    topic: str
    type: str | None = None
    answer: str | None = None


@dataclass(frozen=True)
class Fact:
    text: str
    aim: str | None = None  # what a question about it should ask for
    reviewed: bool = False  # it is from the operator's file, so it comes before all others
    answer: str | None = None  # the operator's. An aim without it is a guess


@dataclass(frozen=True)
class Candidate:
    """A fact, or None for "no knowledge", with the discriminator's probability for it."""

    fact: str | None
    score: float


@dataclass(frozen=True, eq=False)
class Question:
    text: str
    answer: str | None
    knowledge: str | None
    candidates: list[Candidate]
    objects: list[str]
    attention: np.ndarray = field(repr=False)  # [14, 14], sums to 1
    timings: dict[str, float]  # milliseconds by stage
    device: str


def json_fields(question: Question) -> dict[str, Any]:
    return asdict(question) | {"attention": question.attention.tolist()}
