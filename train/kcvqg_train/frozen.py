"""What the frozen models say about the data, computed once by the same int8 graphs that a device runs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from kcvqg.bundle import MANIFEST, Bundle
from kcvqg.discriminator import FactEncoder
from kcvqg.engine import batches
from kcvqg.images import normalize, read_picture
from kcvqg.knowledge import LENGTHS, GraphFacts
from kcvqg.ort_engine import OrtEngine
from kcvqg.phrases import PhraseEncoder
from kcvqg.progress import progress
from kcvqg.records import Fact
from kcvqg_export.model import Kcvqg
from kcvqg_export.staging import staged
from kcvqg_export.writer import write_bundle
from kcvqg_train.work import Work, file_stamp

K = TypeVar("K")
V = TypeVar("V")
CHUNK = 256  # items between saves


def partial_bundle(folder: Path, model: Callable[[], Kcvqg], graphs: Sequence[str]) -> Bundle:
    if not (folder / MANIFEST).exists():
        with staged(folder) as stage:
            write_bundle(model(), stage, "cpu", (), graphs)
    return Bundle.open(folder)


def in_chunks(
    work: Work, source: str, label: str, items: Sequence[K], compute: Callable[[Sequence[K]], list[V]]
) -> list[V]:
    """A result for each item, saved as it goes. `source` names the model that `compute` runs."""
    results: list[V] = []
    for batch in progress(list(batches(len(items), CHUNK)), label):
        chunk = items[batch]
        results += work.cached(partial(compute, chunk), label.split()[-1], source, chunk)
    return results


@dataclass(frozen=True)
class Photos:
    index: dict[Path, int]
    patches: list[Tensor]  # fp16 [patches, width] each, mapped from disk
    embeddings: Tensor  # [photos, width]


def see_photos(work: Work, bundle: Bundle, paths: Iterable[Path]) -> Photos:
    tower, form = OrtEngine(bundle).bind("vision"), bundle.manifest.image

    def see(stamps: Sequence[tuple[str, str]]) -> list[tuple[Tensor, Tensor]]:
        seen = (tower(pixels=normalize([read_picture(path, form.size)], form)) for path, _ in stamps)
        return [
            (torch.tensor(each["patches"][0]).half(), torch.tensor(each["embedding"][0])) for each in seen
        ]

    index = {path: number for number, path in enumerate(dict.fromkeys(paths))}
    patches, embeddings = zip(
        *in_chunks(work, bundle.path.name, "Seeing photos", list(map(file_stamp, index)), see), strict=True
    )
    return Photos(index, list(patches), torch.stack(embeddings))


def _vectors(
    work: Work,
    bundle: Bundle,
    label: str,
    texts: Iterable[str],
    encode: Callable[[Sequence[str]], list[np.ndarray]],
) -> dict[str, Tensor]:
    different = sorted(set(texts))
    vectors = in_chunks(
        work, bundle.path.name, label, different, lambda chunk: list(map(torch.tensor, encode(chunk)))
    )
    return dict(zip(different, vectors, strict=True))


def phrase_vectors(work: Work, bundle: Bundle, phrases: Iterable[str]) -> dict[str, Tensor]:
    return _vectors(work, bundle, "Encoding phrases", phrases, PhraseEncoder(bundle, OrtEngine(bundle)))


def fact_vectors(work: Work, bundle: Bundle, facts: Iterable[str]) -> dict[str, Tensor]:
    return _vectors(work, bundle, "Encoding candidates", facts, FactEncoder(bundle, OrtEngine(bundle)))


def llm_facts(work: Work, bundle: Bundle, prompts: Iterable[str]) -> dict[str, list[Fact]]:
    """For each prompt, its fact, or nothing where the LLM did not finish one."""
    writer = GraphFacts(bundle, OrtEngine(bundle), LENGTHS["objects"])
    different = sorted(set(prompts))

    def write(chunk: Sequence[str]) -> list[list[tuple[str, str | None]]]:
        return [[(fact.text, fact.aim) for fact in facts] for facts in writer([(each,) for each in chunk])]

    written = in_chunks(
        work, bundle.manifest.files["llm.onnx.data"].sha256, "Writing facts", different, write
    )
    return {prompt: [Fact(*each) for each in facts] for prompt, facts in zip(different, written, strict=True)}
