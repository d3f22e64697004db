"""From a model to a bundle."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from kcvqg.bundle import (
    FORMAT,
    GPU_TOKENS,
    KINDS,
    LEXICON,
    LOOKAHEAD_TOKENS,
    MANIFEST,
    PROBE,
    REFERENCE,
    TAGS,
    WEIGHTS,
    Bundle,
    CacheShape,
    FileInfo,
    Manifest,
    Target,
)
from kcvqg.decode import token_kinds
from kcvqg.engine import batches
from kcvqg.ort_engine import OrtEngine
from kcvqg.phrases import PhraseEncoder
from kcvqg.progress import console, progress
from kcvqg.prompts import tag_prompt
from kcvqg.reference import Arrays, cache_length, read_reference, run_graph
from kcvqg.tags import Tagger
from kcvqg.tokens import Tokenizer
from kcvqg_export import DATA
from kcvqg_export.basic_graphs import write_basic
from kcvqg_export.causal import CausalModel
from kcvqg_export.graphs import export_graph, export_probe, signature
from kcvqg_export.layers import SelfAttention
from kcvqg_export.lookahead import CheckingLlm
from kcvqg_export.lora import merge_adapters
from kcvqg_export.model import Kcvqg
from kcvqg_export.packed_attention import pack_attention
from kcvqg_export.quantize import to_fp16, to_int8
from kcvqg_export.samples import calibration_inputs, check_inputs
from kcvqg_export.shortlist import ShortlistDecoder, word_tables
from kcvqg_export.staging import files_in
from kcvqg_export.torch_engine import TorchEngine
from kcvqg_export.verify import check


def vocabulary() -> list[str]:
    lines = (DATA / "objects.txt").read_text("utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def write_bundle(
    model: Kcvqg, folder: Path, target: Target, names: Sequence[str], graphs: Sequence[str] = ()
) -> None:
    """Fill an empty folder, with tags for `names`. The model is converted in place, so it is used up."""
    bundle = start_bundle(model, folder, target)
    write_graphs(model, bundle, graphs)
    if names:
        _write_tags(bundle, names, model.mentions)
    seal(bundle)


def start_bundle(model: Kcvqg, folder: Path, target: Target) -> Bundle:
    """Write all that needs no ONNX: enough for `device="torch"`, given tags."""
    model.save(folder / WEIGHTS)
    merge_adapters(model)
    causal = {"llm": model.llm, "decoder": model.decoder}
    manifest = Manifest(
        format=FORMAT,
        target=target,
        sources=model.recipe.sources,
        image=model.image_format,
        text=model.text_format,
        graphs={},
        caches={graph: _cache_shape(each, target) for graph, each in causal.items()},
        files={},
    )
    bundle = Bundle(folder, manifest)
    for graph, path in model.tokenizers.items():
        shutil.copyfile(path, bundle.tokenizer(graph))
    sizes = {graph: len(each.embed.weight) for graph, each in causal.items()}
    codecs = {graph: Tokenizer(bundle.tokenizer(graph)) for graph in sizes}
    save_file({graph: token_kinds(codecs[graph], size) for graph, size in sizes.items()}, folder / KINDS)
    if target == "cpu":
        save_file(
            tables := word_tables(codecs["decoder"], sizes["decoder"], model.followers), folder / LEXICON
        )
        model.set_submodule("decoder", ShortlistDecoder(model.decoder, tables["shortlist"]))
        model.set_submodule("llm", CheckingLlm(model.llm))
        if model.lookahead:
            save_file({"tokens": np.array(model.lookahead.tokens, np.int32)}, folder / LOOKAHEAD_TOKENS)
    reference: Arrays = {}
    eager = TorchEngine(bundle, model)
    for graph, inputs in check_inputs(model, target).items():
        outputs = run_graph(eager, partial(eager.bind, graph), inputs, manifest.caches.get(graph))
        manifest.graphs[graph] = signature(graph, inputs, outputs)
        manifest.graphs[graph].outputs.pop("next_logits", None)
        for side, arrays in (("input", inputs), ("output", outputs)):
            reference |= {
                f"{graph}/{side}/{name}": np.ascontiguousarray(array) for name, array in arrays.items()
            }
    save_file(reference, folder / REFERENCE)
    _write_licences(bundle)
    return bundle


def write_graphs(model: Kcvqg, bundle: Bundle, graphs: Sequence[str] = ()) -> None:
    """All that the manifest lists, unless `graphs` names some."""
    target, eager = bundle.manifest.target, TorchEngine(bundle, model)
    calibration = calibration_inputs(model) if target == "cpu" else {}
    export_probe(bundle.graph(PROBE))
    for graph in progress(graphs or list(bundle.manifest.graphs), "Exporting graphs"):
        module, cache = model.get_submodule(graph), bundle.manifest.caches.get(graph)
        stored, expected = read_reference(bundle, graph)
        inputs = {name: stored[name] for name in bundle.manifest.graphs[graph].inputs}
        if target == "cpu":
            to_int8(module, partial(run_graph, eager, partial(eager.bind, graph), calibration[graph], cache))
            pack_attention(module)
            if isinstance(module, ShortlistDecoder):
                module.shorten()
        else:
            to_fp16(module)
        engine = OrtEngine(bundle)
        example = inputs | (cache.empty(engine, len(inputs["tokens"]), cache_length(inputs)) if cache else {})
        export_graph(graph, module, example, cache, bundle.graph(graph))
        paths = [bundle.graph(graph)]
        if target == "gpu":
            write_basic(*(paths := list(bundle.spellings(graph))))
        for path in paths:
            found = run_graph(engine, partial(engine.bind, path.stem), inputs, cache)
            console.print(f"{path.stem}: within {check(graph, found, expected, target):.2%} of PyTorch")


def seal(bundle: Bundle) -> None:
    """List the files in the manifest and write it, which makes the folder a bundle."""
    for name, path in files_in(bundle.path).items():
        path.chmod(bundle.path.stat().st_mode & 0o666)  # safetensors writes files only their owner can read
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        bundle.manifest.files[name] = FileInfo(size=path.stat().st_size, sha256=digest)
    (bundle.path / MANIFEST).write_text(bundle.manifest.model_dump_json(indent=1), "utf-8")


def _cache_shape(causal: CausalModel, target: Target) -> CacheShape:
    attention = next(module for module in causal.modules() if isinstance(module, SelfAttention))
    return CacheShape(
        layers=len(causal.blocks),
        heads=attention.kv_heads,
        head_width=attention.head_width,
        dtype="float16" if target == "gpu" else "float32",
        length=GPU_TOKENS if target == "gpu" else None,
    )


def _write_tags(bundle: Bundle, names: Sequence[str], mentions: Mapping[str, int]) -> None:
    encode = PhraseEncoder(bundle, OrtEngine(bundle))
    vectors = []
    for batch in progress(list(batches(len(names), 32)), "Encoding object names"):
        vectors += encode(list(map(tag_prompt, names[batch])))
    Tagger(names, np.stack(vectors), mentions).save(bundle.path / TAGS)


def _write_licences(bundle: Bundle) -> None:
    folder = bundle.path / "licences"
    folder.mkdir()
    for name in ("Apache-2.0.txt", "MODEL_CARD.md", "CREDITS.md"):
        shutil.copyfile(DATA / name, folder / name)
