"""Time kcvqg beside what a user could pick instead, in one run. docs/speed.md has the method."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer
from rich.console import Console

from bench import peers
from bench.scenarios import MAX_REQUESTS, Workload, all_scenarios, facts
from bench.speed_report import TARGETS, Results, compare, tables
from bench.systems import hardware, machine
from bench.worker import Job, Outcome, launch
from bench.workload import make_workload, write_facts
from kcvqg import KcvqgError
from kcvqg.bundle import WEIGHTS, Bundle
from kcvqg.commands.options import BundleOption, command_line
from kcvqg.devices import GPU_DEVICES
from kcvqg.errors import exit_on_error
from kcvqg.ort_engine import import_onnxruntime
from kcvqg.progress import console
from kcvqg.records import Knowledge
from kcvqg_export import SHIPPED_WEIGHTS

REAL_TOKENS = Path(__file__).with_name("real_tokens.json")
CPU_REQUESTS, GPU_REQUESTS = 16, 120
PEERS = ",".join(TARGETS)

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


def peer_jobs(ours: Job, names: list[str], folder: Path) -> tuple[list[Job], dict[str, str]]:
    """Those that can run, and why the others cannot."""
    jobs, missing = [], {}
    models = {"stock": peers.stock_name(ours.bundle / WEIGHTS), "smolvlm": peers.SMOLVLM}
    for name in names:
        if name == "eager":
            jobs.append(replace(ours, system=name, device="cpu" if ours.device == "cpu" else "cuda"))
        elif ours.device != "cpu" or ours.pace:
            missing[name] = "it is timed only on a CPU, with trained weights"
        elif (folder / models[name]).is_dir() and (folder / peers.SITE).is_dir():
            jobs.append(replace(ours, system=name, models=folder / models[name]))
        else:
            missing[name] = f"there is no {folder / models[name]}: run `make peers`"
    return jobs, missing


def without_llm(ours: Job, workload: Workload, outcome: Outcome) -> Outcome:
    """The same requests, from a facts file of what the LLM wrote for them."""
    questions = [*outcome.scenarios["cold"].questions, *outcome.scenarios["batch"].questions]
    asked = zip([*workload.single, *workload.batch], questions, strict=True)
    with TemporaryDirectory() as folder:
        rows = ((q.objects[0], request.topic, fact) for request, q in asked for fact in facts(q))
        return launch(replace(ours, llm=False, facts=write_facts(Path(folder) / "facts.csv", rows)))


def cpu_figures(bundle: Bundle, job: Job, workload: Workload, ours: Outcome) -> dict[str, Any]:
    """What is measured of kcvqg alone: its budgets, and its distance to the machine's limits."""
    from bench.limits import measure_rates, stage_limits

    console.print("Timing the machine, and kcvqg with llm=False")
    size = sum(file.size for file in bundle.manifest.files.values())
    rates = measure_rates(size // 2)
    budgets = {
        "peak_mib": (ours.peak_mib, 1.2 * 2**10),
        "peak_mib_without_llm": (without_llm(job, workload, ours).peak_mib, 600),
        "first_question_s": (ours.first_question_s, 2),
        "bundle_mib": (size / 2**20, 900),
    }
    return {
        "budgets": {name: {"value": value, "at_most": most} for name, (value, most) in budgets.items()},
        "rates": asdict(rates),
        "limits": {name: stage_limits(bundle, timed, rates) for name, timed in ours.scenarios.items()},
    }


def time_jobs(jobs: Sequence[Job], site: Path) -> tuple[Results, dict[str, str]]:
    """One after the other. Also gives why a peer failed, which on a CPU does not end the run."""
    results, failed = [], {}
    for job in jobs:
        console.print(f"Timing {job.system} ({job.device})")
        on_cpu = job.device == "cpu"
        try:
            results.append((job, launch(job, site) if on_cpu else launch(job)))
        except KcvqgError as error:
            if not on_cpu or job.system not in TARGETS:
                raise
            failed[job.system] = str(error)
    return results, failed


@app.command()
def main(
    bundle: BundleOption = None,
    device: Annotated[
        str, typer.Option(help="cpu, tensorrt, cuda, torch, or gpu for each installed one.")
    ] = "cpu",
    against: Annotated[str, typer.Option(help="The peers, with commas between, or none.")] = PEERS,
    peers_folder: Annotated[Path, typer.Option("--peers", help="What make peers wrote.")] = peers.FOLDER,
    random_weights: Annotated[
        bool, typer.Option("--random-weights", help="The real shapes at a real run's token counts.")
    ] = False,
    photos: Annotated[Path | None, typer.Option(help="A folder of JPEG files.")] = None,
    gguf: Annotated[Path | None, typer.Option(help="Also time this LLM through llama.cpp.")] = None,
    knowledge: Knowledge = "objects",
    requests: Annotated[
        int | None, typer.Option(min=1, max=MAX_REQUESTS, help="Default: 16 on a CPU, 120 on a GPU.")
    ] = None,
    save_tokens: Annotated[Path | None, typer.Option(help="Write the cold pass's token counts here.")] = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    with exit_on_error():
        if device not in ("cpu", "gpu", *GPU_DEVICES):
            raise KcvqgError(f"--device is cpu, gpu or one of {', '.join(GPU_DEVICES)}, not {device!r}")
        if random_weights and (bundle or gguf or knowledge == "scene"):
            raise KcvqgError("--random-weights goes with neither --bundle, --gguf nor --knowledge scene")
        names = [] if against == "none" else list(dict.fromkeys(map(str.strip, against.split(","))))
        if unknown := set(names) - TARGETS.keys():
            raise KcvqgError(f"--against is none or some of {PEERS}, not {min(unknown)!r}")
        on_gpu = device != "cpu"
        devices = list(filter(installed, GPU_DEVICES)) if device == "gpu" else [device]
        where, site = hardware(on_gpu=on_gpu), peers_folder.absolute() / peers.SITE
        for skipped in GPU_DEVICES.keys() - devices if device == "gpu" else ():
            console.print(f"Skipping {skipped}: it is not installed")
        count = requests or (GPU_REQUESTS if on_gpu else CPU_REQUESTS)
        # A GPU engine captures a CUDA graph when it first meets a shape.
        workload = make_workload(photos, count, count if on_gpu else 2, decoded=on_gpu)
        if random_weights:
            from bench.random_bundle import random_bundle, real_shapes

            console.print("Making a bundle of random weights")
            target: Any = "gpu" if on_gpu else "cpu"
            bundle = random_bundle(Path("build/random"), real_shapes(), target, graphs=devices != ["torch"])
        opened = Bundle.open(bundle)
        pace = json.loads(REAL_TOKENS.read_bytes()) if random_weights else None
        plan = partial(all_scenarios, workload=workload)
        base = Job(opened.path, workload.first, plan, device=devices[0], knowledge=knowledge, pace=pace)
        jobs = [replace(base, device=name) for name in devices]
        jobs += [replace(job, system="gguf", llm=gguf) for job in jobs if gguf]
        others, missing = peer_jobs(base, names, peers_folder)

        results, _ = time_jobs(jobs, site)
        ours = results[0][1]
        if save_tokens:
            save_tokens.write_text(json.dumps(ours.scenarios["cold"].tally.written) + "\n")
        alone = {} if on_gpu else cpu_figures(opened, base, workload, ours)
        theirs, failed = time_jobs(others, site)
        missing |= failed
        method = {
            "weights": "random, in the real shapes, at real token counts" if random_weights else "trained",
            "input": "decoded frames" if on_gpu else "JPEG bytes",
            "requests": count,
            "machine": machine(site),
        }
        shipped = peers.stock_name(opened.path / WEIGHTS) == peers.stock_name(SHIPPED_WEIGHTS)
        report = method | {"missing": missing} | compare(results + theirs, where, rated=shipped) | alone

    for name, reason in missing.items():
        console.print(f"Missing {name}: {reason}")
    if as_json:
        print(json.dumps(report))
    else:
        footer = "; ".join(f"{key}: {value}" for key, value in (method | alone.get("rates", {})).items())
        Console(width=140).print(*tables(report), footer)


if __name__ == "__main__":
    app()
