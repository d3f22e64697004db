"""Time by stage and per 1,000 questions, beside eager PyTorch in the same run and the paper's Table 4."""

import json
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from bench.metering import Meter
from bench.scenarios import Timed, make_requests, measure
from bench.systems import eager_engine, hardware, machine
from kcvqg import KcvqgError, QuestionGenerator
from kcvqg.bundle import Bundle
from kcvqg.commands.options import BundleOption, command_line
from kcvqg.devices import GPU_DEVICES, on_device
from kcvqg.engine import Engine
from kcvqg.errors import exit_on_error
from kcvqg.ort_engine import import_onnxruntime
from kcvqg.pipeline import STAGES
from kcvqg.records import Knowledge
from kcvqg_export.progress import console

PAPER_GPU = "RTX 2080 Ti"
TABLE_4 = {
    "IMVQG": 38.36,
    "VQG-GCN": 228.81,
    "ClipCap": 532.89,
    "MOAG": 4.72,
    "KB-VQG": 716.28,
    "KC-VQG": 242.25,
}
REAL_TOKENS = Path(__file__).with_name("real_tokens.json")
CPU_REQUESTS, GPU_REQUESTS = 16, 120

app = command_line()


def installed(device: str) -> bool:
    if device == "tensorrt":
        return bool(find_spec("tensorrt") or find_spec("tensorrt_rtx"))
    if device == "cuda":
        return (
            bool(find_spec("onnxruntime"))
            and "CUDAExecutionProvider" in import_onnxruntime().get_available_providers()
        )
    return True


@app.command()
def main(
    bundle: BundleOption = None,
    device: Annotated[
        str, typer.Option(help="cpu, tensorrt, cuda, torch, or gpu for each installed one.")
    ] = "cpu",
    random_weights: Annotated[
        bool, typer.Option("--random-weights", help="The real shapes at a real run's token counts.")
    ] = False,
    photos: Annotated[Path | None, typer.Option(help="A folder of JPEG files.")] = None,
    gguf: Annotated[Path | None, typer.Option(help="Also time this LLM through llama.cpp.")] = None,
    knowledge: Knowledge = "objects",
    requests: Annotated[int | None, typer.Option(min=1, help="Default: 16 on a CPU, 120 on a GPU.")] = None,
    save_tokens: Annotated[Path | None, typer.Option(help="Write the cold pass's token counts here.")] = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    with exit_on_error():
        if device not in ("cpu", "gpu", *GPU_DEVICES):
            raise KcvqgError(f"--device is cpu, gpu or one of {', '.join(GPU_DEVICES)}, not {device!r}")
        if random_weights and (bundle or gguf or knowledge == "scene"):
            raise KcvqgError("--random-weights goes with neither --bundle, --gguf nor --knowledge scene")
        on_gpu, devices = (
            device != "cpu",
            list(filter(installed, GPU_DEVICES)) if device == "gpu" else [device],
        )
        where = hardware(on_gpu=on_gpu)
        for skipped in GPU_DEVICES.keys() - devices if device == "gpu" else ():
            console.print(f"Skipping {skipped}: it is not installed")
        asked = make_requests(photos, requests or (GPU_REQUESTS if on_gpu else CPU_REQUESTS), decoded=on_gpu)
        if random_weights:
            from bench.random_bundle import random_bundle, real_shapes

            console.print("Making a bundle of random weights")
            folder = Path("build/random")
            bundle = random_bundle(
                folder, real_shapes(), "gpu" if on_gpu else "cpu", graphs=devices != ["torch"]
            )
        opened = Bundle.open(bundle)

        def run(llm: Path | None, engine: Engine) -> dict[str, Timed]:
            console.print(f"Timing {engine.device}")
            meter: Any = Meter(engine, json.loads(REAL_TOKENS.read_bytes()) if random_weights else None)
            # A GPU engine captures a CUDA graph when it first meets a shape.
            warm_up = len(asked) if engine.device in GPU_DEVICES else 2
            return measure(QuestionGenerator(opened, meter, knowledge, llm or True), meter, asked, warm_up)

        results = {
            (system, name): on_device(name, opened, None, partial(run, llm))
            for name in devices
            for system, llm in ({"kcvqg": None} | ({"gguf": gguf} if gguf else {})).items()
        }
        eager = run(None, eager_engine(opened, on_gpu=on_gpu))
        results["eager", "cuda" if on_gpu else "cpu"] = eager
        if save_tokens:
            save_tokens.write_text(json.dumps(results["kcvqg", devices[0]]["cold"].written) + "\n")

    rows: list[dict[str, Any]] = []
    for (system, name), scenarios in results.items():
        for scenario, timed in scenarios.items():
            row = {
                "system": system,
                "device": name,
                "hardware": where,
                "scenario": scenario,
            } | timed.summary()
            rows.append(row | {"times_as_fast_as_eager": sum(eager[scenario].seconds) / sum(timed.seconds)})
    method = {
        "weights": "random, in the real shapes, at real token counts" if random_weights else "trained",
        "input": "decoded frames" if on_gpu else "JPEG bytes",
        "requests": len(asked),
        "machine": machine(),
    }
    if as_json:
        print(
            json.dumps(method | {"paper": {"hardware": PAPER_GPU, "seconds_per_1000": TABLE_4}, "rows": rows})
        )
    else:
        Console(width=140).print(*tables(rows, "; ".join(f"{key}: {value}" for key, value in method.items())))


def tables(rows: Sequence[dict[str, Any]], method: str) -> tuple[Table, Table]:
    stages = Table("system", "scenario", "median", "p95", *STAGES, title="Milliseconds a request")
    totals = Table(
        *("system", "hardware", "scenario", "seconds", "vs eager", "facts", "tokens read", "tokens written"),
        title="Seconds per 1,000 questions; facts and tokens per request",
        caption=method,
    )
    for row in rows:
        system, times = (
            f"{row['system']} ({row['device']})",
            (row["median_ms"], row["p95_ms"], *row["stages_ms"].values()),
        )
        stages.add_row(system, row["scenario"], *(f"{time:.1f}" for time in times))
        figures = ("seconds_per_1000", "times_as_fast_as_eager", "facts", "tokens_read", "tokens_written")
        totals.add_row(system, row["hardware"], row["scenario"], *(f"{row[name]:.1f}" for name in figures))
    totals.add_section()
    for system, seconds in TABLE_4.items():
        totals.add_row(system, PAPER_GPU, "the paper's Table 4", f"{seconds:.1f}")
    return stages, totals


if __name__ == "__main__":
    app()
