"""The last step of `make peers`: the models of `stock` and `smolvlm`, from the standard converters."""

import json
import logging
import shutil
import subprocess
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import torch
import typer
from huggingface_hub import snapshot_download

from bench.peers import LLM_FILE, PROJECTOR_FILE, SMOLVLM, stock_name
from bench.peers.engine import decoder_inputs
from bench.peers.models import trained_modules, tuned_llm
from bench.peers.smolvlm_format import MODEL, SIZE
from kcvqg.bundle import Source
from kcvqg.commands.options import command_line
from kcvqg.discriminator import CANDIDATES, HINTS
from kcvqg.errors import KcvqgError, exit_on_error
from kcvqg.ort_engine import import_onnxruntime
from kcvqg.progress import console
from kcvqg_export import SHIPPED_WEIGHTS
from kcvqg_export.model import read_header

PATCHES = 196
SETTINGS, TENSORS = ["*.json", "merges.txt"], ["model.safetensors"]

app = command_line()


@contextmanager
def _making(folder: Path) -> Iterator[Path]:
    """The folder gets its name once it is whole."""
    console.print(f"Making {folder}")
    unfinished = folder.with_name(f"{folder.name}.partial")
    unfinished.mkdir(parents=True, exist_ok=True)
    yield unfinished
    unfinished.rename(folder)


def _download(source: Source, patterns: list[str]) -> Path:
    if Path(source.name).is_absolute():
        return Path(source.name)
    return Path(snapshot_download(source.name, revision=source.revision, allow_patterns=patterns))


def _run(python: Path, *arguments: object) -> None:
    done = subprocess.run([python, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise KcvqgError(f"{arguments[0]} failed ({done.stderr[-1000:]}): mend that and run make peers again")


def write_trained(out: Path, weights: Path) -> None:
    """The parts that Optimum does not know, through torch.onnx.export. The heads stay in fp32."""
    import_onnxruntime()
    from onnxruntime.quantization import quantize_dynamic

    modules: Any = trained_modules(weights)
    patches = torch.zeros(2, PATCHES, len(modules.memory.standardize.mean))
    keys, values = (each.contiguous() for each in modules.memory(patches))
    topic = torch.zeros(2, len(modules.focus.standardize.mean))
    _, summary, memory_keys, memory_values = modules.focus(patches, topic, keys, values)
    facts = torch.zeros(2, CANDIDATES, len(modules.discriminator.standardize.mean))
    examples = {
        "memory": {"patches": patches},
        "focus": {"patches": patches, "topic": topic, "keys": keys, "values": values},
        "discriminator": {"facts": facts, "hints": torch.zeros(2, CANDIDATES, HINTS), "summary": summary},
    }
    for graph, example in examples.items():
        batched = [{0: "batch"}] * len(example)
        _export(modules[graph], example, modules[graph].outputs, batched).save(out / f"{graph}.onnx")

    blocks = modules.decoder.decoder.blocks
    names = decoder_inputs(2 * len(blocks))
    tokens, mask = torch.zeros(2, 3, dtype=torch.int64), torch.ones(2, 1, 3, 7, dtype=torch.bool)
    cache = (2, blocks[0].attention.kv_heads, 4, blocks[0].attention.head_width)
    past = [torch.zeros(cache) for _ in range(2 * len(blocks))]
    given = dict(zip(names, (tokens, tokens.clone(), mask, memory_keys, memory_values, *past), strict=True))
    shapes: list[Any] = (
        [{0: "batch", 1: "tokens"}] * 2 + [{0: "batch", 2: "tokens", 3: "keys"}] + [{0: "batch"}] * 2
    )
    shapes.append(({0: "batch", 2: "past"},) * len(past))
    outputs = ["logits", *(f"present_{index}" for index in range(len(past)))]
    model = _export(modules.decoder, given, outputs, shapes).model_proto
    del model.graph.value_info[:]  # quantize_dynamic infers them again, and trips over these
    quantize_dynamic(model, out / "decoder.onnx", ["MatMul", "Gather"], per_channel=True)


def _export(module: Any, example: dict[str, torch.Tensor], outputs: Any, shapes: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return torch.onnx.export(
            module,
            tuple(example.values()),
            input_names=list(example),
            output_names=list(outputs),
            dynamic_shapes=tuple(shapes),
            opset_version=24,
            verbose=False,
        )


def _write_llm(out: Path, weights: Path, convert: Callable[..., None]) -> None:
    with TemporaryDirectory(dir=out) as merged:
        tuned_llm(weights).save_pretrained(merged)
        # The published settings, since the converter's transformers is older than the one that saved.
        for path in _download(read_header(weights).recipe.llm, SETTINGS).glob("*.json"):
            shutil.copyfile(path, Path(merged) / path.name)
        convert(merged, "--outfile", out / LLM_FILE)


def _write_smolvlm(out: Path, convert: Callable[..., None]) -> None:
    with TemporaryDirectory(dir=out) as copy:
        shutil.copytree(_download(MODEL, SETTINGS + TENSORS), copy, dirs_exist_ok=True)
        path = Path(copy) / "preprocessor_config.json"
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"size": {"longest_edge": SIZE}}))
        convert(copy, "--outfile", out / LLM_FILE)
        convert(copy, "--outfile", out / PROJECTOR_FILE, "--mmproj")


@app.command()
def main(
    folder: Annotated[Path, typer.Argument(help="It holds Optimum's environment, as `optimum`.")],
    converter: Annotated[Path, typer.Argument(help="llama.cpp's convert_hf_to_gguf.py.")],
    weights: Annotated[
        Path, typer.Option(help="The trained weights of the bundle to time.")
    ] = SHIPPED_WEIGHTS,
) -> None:
    logging.disable(logging.WARNING)
    run = partial(_run, folder / "optimum/bin/python")
    convert = partial(run, converter, "--outtype", "q8_0")
    with exit_on_error():
        recipe = read_header(weights).recipe
        if not (folder / SMOLVLM).exists():
            with _making(folder / SMOLVLM) as out:
                _write_smolvlm(out, convert)
        if not (stock := folder / stock_name(weights)).exists():
            with _making(stock) as out:
                write_trained(out, weights)
                _write_llm(out, weights, convert)
                encoders = (recipe.vision, recipe.fact_encoder)
                folders = (_download(source, ["config.json", *TENSORS]) for source in encoders)
                run(Path(__file__).with_name("optimum_export.py"), out, *folders)


if __name__ == "__main__":
    app()
