"""From a model to a bundle."""

import hashlib
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from kcvqg.bundle import (
    FORMAT,
    MANIFEST,
    PROBE,
    REFERENCE,
    TAGS,
    Bundle,
    CacheShape,
    FileInfo,
    Manifest,
    Target,
)
from kcvqg.graph_model import empty_cache
from kcvqg.knowledge import LENGTHS
from kcvqg.ort_engine import OrtEngine
from kcvqg.phrases import BATCH, PhraseEncoder
from kcvqg.prompts import tag_prompt
from kcvqg.tags import Tagger
from kcvqg.wording import LENGTH
from kcvqg_export import DATA
from kcvqg_export.causal import CausalModel
from kcvqg_export.graphs import export_graph, export_probe
from kcvqg_export.layers import SelfAttention
from kcvqg_export.lora import merge_adapters
from kcvqg_export.model import GRAPHS, Kcvqg
from kcvqg_export.progress import console, progress
from kcvqg_export.quantize import to_fp16, to_int8
from kcvqg_export.samples import calibration_inputs, check_inputs
from kcvqg_export.staging import files_in
from kcvqg_export.torch_engine import TorchEngine
from kcvqg_export.verify import cache_length, check, run_graph


def vocabulary() -> list[str]:
    lines = (DATA / "objects.txt").read_text("utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def cache_shapes(model: Kcvqg, target: Target | None) -> dict[str, CacheShape]:
    """For a target's graphs or, with None, for the model in fp32."""

    def shape(causal: CausalModel, length: int) -> CacheShape:
        attention = next(module for module in causal.modules() if isinstance(module, SelfAttention))
        return CacheShape(
            layers=len(causal.blocks),
            heads=attention.kv_heads,
            head_width=attention.head_width,
            dtype="float16" if target == "gpu" else "float32",
            length=length if target == "gpu" else None,
        )

    return {"llm": shape(model.llm, max(LENGTHS.values())), "decoder": shape(model.decoder, LENGTH)}


def write_bundle(
    model: Kcvqg, folder: Path, target: Target, names: Sequence[str], graphs: Sequence[str] = GRAPHS
) -> None:
    """Fill an empty folder, with tags for `names`. The model is converted in place, so it is used up."""
    merge_adapters(model)
    manifest = Manifest(
        format=FORMAT,
        target=target,
        sources=model.recipe.sources,
        image=model.image_format,
        text=model.text_format,
        caches=cache_shapes(model, target),
        files={},
    )
    bundle = Bundle(folder, manifest)
    for graph, path in model.tokenizers.items():
        shutil.copyfile(path, bundle.tokenizer(graph))
    export_probe(bundle.graph(PROBE))
    _write_graphs(model, bundle, graphs)
    if names:
        _write_tags(bundle, names)
    _write_licences(bundle)
    for name, path in files_in(folder).items():
        path.chmod(folder.stat().st_mode & 0o666)  # safetensors writes files that only their owner can read
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        manifest.files[name] = FileInfo(size=path.stat().st_size, sha256=digest)
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1), "utf-8")


def _write_graphs(model: Kcvqg, bundle: Bundle, graphs: Sequence[str]) -> None:
    target, caches = bundle.manifest.target, bundle.manifest.caches
    eager, eager_caches = TorchEngine(model), cache_shapes(model, None)
    checks, calibration = check_inputs(model), calibration_inputs(model)
    reference: dict[str, np.ndarray] = {}
    for graph in progress(graphs, "Exporting graphs"):
        module, inputs = model.get_submodule(graph), checks[graph]
        expected = run_graph(eager, graph, inputs, eager_caches.get(graph))
        if target == "cpu":
            to_int8(module, partial(run_graph, eager, graph, calibration[graph], eager_caches.get(graph)))
        else:
            to_fp16(module)
        example = {name: torch.tensor(array) for name, array in inputs.items()}
        if graph in caches:
            example |= empty_cache(eager, caches[graph], len(inputs["tokens"]), cache_length(inputs))
        export_graph(graph, module, example, caches.get(graph), bundle.graph(graph))
        error = check(graph, run_graph(OrtEngine(bundle), graph, inputs, caches.get(graph)), expected, target)
        console.print(f"{graph}: within {error:.2%} of PyTorch")
        for side, arrays in (("input", inputs), ("output", expected)):
            reference |= {
                f"{graph}/{side}/{name}": np.ascontiguousarray(array) for name, array in arrays.items()
            }
    save_file(reference, bundle.path / REFERENCE)


def _write_tags(bundle: Bundle, names: Sequence[str]) -> None:
    encode = PhraseEncoder(bundle, OrtEngine(bundle))
    vectors = []
    for first in progress(range(0, len(names), BATCH), "Encoding object names"):
        vectors += encode([tag_prompt(name) for name in names[first : first + BATCH]])
    Tagger(names, np.stack(vectors)).save(bundle.path / TAGS)


def _write_licences(bundle: Bundle) -> None:
    folder = bundle.path / "licences"
    folder.mkdir()
    for name in ("Apache-2.0.txt", "MODEL_CARD.md", "CREDITS.md"):
        shutil.copyfile(DATA / name, folder / name)
