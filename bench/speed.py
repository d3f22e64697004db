"""Time kcvqg beside what a user could pick instead, in one run. docs/speed.md has the method."""

import json
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer
from rich.console import Console

from bench import peers
from bench.scenarios import Workload, all_scenarios, facts
from bench.speed_report import PAPER_GPU, TABLE_4, TARGETS, agreement, ratios, stored_ratings, tables
from bench.systems import hardware, machine
from bench.worker import Job, Outcome, launch
from bench.workload import make_workload, write_facts
from kcvqg import KcvqgError
from kcvqg.bundle import WEIGHTS, Bundle
from kcvqg.commands.options import BundleOption, command_line
from kcvqg.devices import GPU_DEVICES
from kcvqg.errors import exit_on_error
from kcvqg.ort_engine import import_onnxruntime
from kcvqg.records import Knowledge
from kcvqg_export import SHIPPED_WEIGHTS
from kcvqg_export.progress import console

REAL_TOKENS = Path(__file__).with_name("real_tokens.json")
CPU_REQUESTS, GPU_REQUESTS = 16, 120
NO_LLM = "kcvqg, llm=False"
METHOD = ("weights", "input", "requests", "machine")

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


def cpu_figures(bundle: Bundle, ours: Outcome, no_llm: Outcome, rows: list[dict[str, Any]]) -> dict[str, Any]:
    """The budgets and the machine's rates. Each stage's limit goes into kcvqg's `rows`."""
    from bench.limits import measure_rates, stage_limits

    size = sum(file.size for file in bundle.manifest.files.values())
    rates = measure_rates(size // 2)
    for row, timed in zip(rows, ours.scenarios.values(), strict=False):
        row["limits"] = stage_limits(bundle, timed, rates)
    budgets = {
        "peak_mib": (ours.peak_mib, 1.2 * 2**10),
        "peak_mib_without_llm": (no_llm.peak_mib, 600),
        "first_question_s": (ours.first_question_s, 2),
        "bundle_mib": (size / 2**20, 900),
    }
    return {
        "rates": asdict(rates),
        "budgets": {name: {"value": value, "at_most": most} for name, (value, most) in budgets.items()},
    }


def rows_of(job: Job, outcome: Outcome, eager: Outcome | None, where: str) -> list[dict[str, Any]]:
    rows = []
    for scenario, timed in outcome.scenarios.items():
        row = {"system": job.system, "device": job.device, "hardware": where, "scenario": scenario}
        rows.append(row | timed.summary() | outcome.process())
        if job.system != "smolvlm":
            rows[-1]["computed"] = timed.computed()
        if eager:
            rows[-1]["times_as_fast_as_eager"] = sum(eager.scenarios[scenario].seconds) / sum(timed.seconds)
        rows[-1]["questions"] = [question.text for question in timed.questions]
    return rows


@app.command()
def main(
    bundle: BundleOption = None,
    device: Annotated[
        str, typer.Option(help="cpu, tensorrt, cuda, torch, or gpu for each installed one.")
    ] = "cpu",
    against: Annotated[str, typer.Option(help="The peers, with commas between, or none.")] = ",".join(
        TARGETS
    ),
    peers_folder: Annotated[Path, typer.Option("--peers", help="What make peers wrote.")] = peers.FOLDER,
    random_weights: Annotated[
        bool, typer.Option("--random-weights", help="The real shapes at a real run's token counts.")
    ] = False,
    photos: Annotated[Path | None, typer.Option(help="A folder of JPEG files.")] = None,
    gguf: Annotated[Path | None, typer.Option(help="Also time this LLM through llama.cpp.")] = None,
    knowledge: Knowledge = "objects",
    requests: Annotated[
        int | None, typer.Option(min=1, max=10_000, help="Default: 16 on a CPU, 120 on a GPU.")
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
            raise KcvqgError(f"--against is none or some of {','.join(TARGETS)}, not {min(unknown)!r}")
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

        results: list[tuple[Job, Outcome]] = []
        for job in jobs + others:
            console.print(f"Timing {job.system} ({job.device})")
            try:
                # A llama-cpp-python that is built for the GPU comes before the peers' own.
                results.append((job, launch(job) if job.system == "gguf" and on_gpu else launch(job, site)))
            except KcvqgError as error:
                if on_gpu or job.system not in TARGETS:
                    raise
                missing[job.system] = str(error)
        ours = results[0][1]
        if save_tokens:
            save_tokens.write_text(json.dumps(ours.scenarios["cold"].tally.written) + "\n")

        rivals = {job.system: outcome for job, outcome in results if job.system in TARGETS}
        eager = rivals.get("eager")
        named = {f"{job.system} ({job.device})" if on_gpu else job.system: each for job, each in results}
        report: dict[str, Any] = {
            "weights": "random, in the real shapes, at real token counts" if random_weights else "trained",
            "input": "decoded frames" if on_gpu else "JPEG bytes",
            "requests": count,
            "machine": machine(site),
            "paper": {"hardware": PAPER_GPU, "seconds_per_1000": TABLE_4},
            "missing": missing,
            "rows": [row for job, outcome in results for row in rows_of(job, outcome, eager, where)],
            "ratios": ratios(ours, rivals, targets=not on_gpu),
            "processes": {name: outcome.process() for name, outcome in named.items()},
            "quality": {},
        }
        if eager and not random_weights:
            report["quality"]["same_as_eager"] = {
                name: agreement(outcome.scenarios, eager.scenarios)
                for name, outcome in named.items()
                if outcome is not eager and name != "smolvlm"
            }
        if peers.stock_name(opened.path / WEIGHTS) == peers.stock_name(SHIPPED_WEIGHTS):
            report["quality"]["ratings"] = stored_ratings()
        if not on_gpu:
            console.print(f"Timing {NO_LLM} and the machine")
            no_llm = without_llm(base, workload, ours)
            report["processes"][NO_LLM] = no_llm.process()
            report |= cpu_figures(opened, ours, no_llm, report["rows"])

    for name, reason in missing.items():
        console.print(f"Missing {name}: {reason}")
    if as_json:
        print(json.dumps(report))
    else:
        method = {key: report[key] for key in METHOD} | report.get("rates", {})
        Console(width=140).print(
            *tables(report), "; ".join(f"{key}: {value}" for key, value in method.items())
        )


if __name__ == "__main__":
    app()
