"""Checking a bundle on this machine: its files, the devices, the graphs' results and one question.

A broken library can raise anything, so each check catches everything and the next one still runs.
"""

import hashlib
import io
from collections.abc import Collection, Generator, Iterator
from functools import partial
from pathlib import Path

from PIL import Image

from kcvqg.bundle import REFERENCE, Bundle, FileInfo
from kcvqg.devices import GPU_DEVICES, on_device
from kcvqg.doctor.findings import Finding, cause
from kcvqg.engine import Engine
from kcvqg.generator import QuestionGenerator
from kcvqg.reference import TOLERANCE, reference_error


def check_bundle(
    path: Path | None, device: str, facts: Path | None, llm: Path | bool, threads: int | None
) -> Iterator[Finding]:
    try:
        bundle = Bundle.from_manifest(path)  # `open` would stop at the first bad file
    except Exception as error:
        fix = "point --bundle or KCVQG_BUNDLE at a whole bundle from this version of kcvqg"
        yield Finding("fault", "bundle", cause(error), fix)
        yield Finding("skipped", "devices", "they, the graphs and the question need a bundle")
        return
    yield Finding("ok", "bundle", f"{bundle.path}, for a {bundle.manifest.target.upper()}")
    damaged = yield from _check_files(bundle)
    started = yield from _check_devices(bundle, device, threads, damaged)
    if damaged or not started:
        yield Finding("skipped", "question", "it needs whole files and a device")
    else:
        yield _check_question(bundle, device, facts, llm, threads)


def _check_files(bundle: Bundle) -> Generator[Finding, None, list[str]]:
    """Returns the names of the damaged ones."""
    damaged = []
    for name, info in bundle.manifest.files.items():
        if finding := _damage(bundle.path / name, info):
            damaged.append(name)
            yield finding
    if not damaged:
        yield Finding("ok", "files", f"all {len(bundle.manifest.files)} match their SHA-256")
    return damaged


def _damage(path: Path, info: FileInfo) -> Finding | None:
    fix = "copy it again from the original bundle, or export a new bundle"
    try:
        if (size := path.stat().st_size) != info.size:
            return Finding("fault", "files", f"{path} has {size:,} bytes, not {info.size:,}", fix)
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != info.sha256:
                return Finding("fault", "files", f"{path} does not match its SHA-256", fix)
    except OSError as error:
        if isinstance(error, PermissionError):
            fix = "let this user read the bundle, as with `chmod -R a+rX`"
        return Finding("fault", "files", f"cannot read {path} ({error.strerror})", fix)
    return None


def _check_devices(
    bundle: Bundle, device: str, threads: int | None, damaged: Collection[str]
) -> Generator[Finding, None, list[str]]:
    """Returns those that start. That one does not is a fault only where nothing can take its place."""
    for_gpu, started = bundle.manifest.target == "gpu", list[str]()
    for name in [*GPU_DEVICES, "cpu"] if device == "auto" else [device]:
        try:
            engine = on_device(name, bundle, threads, lambda engine: engine)
        except Exception as error:
            needed = name == device or (name == "cpu" and not started)
            fix = None
            if name == "cpu":
                fix = "mend any fault above; else, uninstall every onnxruntime package and install one again"
            elif for_gpu:
                fix = "see that `nvidia-smi` lists the GPU, and install what docs/gpu.md names for the device"
            elif needed:
                fix = "use --device cpu with this bundle"
            yield Finding("fault" if needed else "note", f"device {name}", cause(error), fix)
            continue
        started.append(name)
        yield Finding("ok", f"device {name}", "it starts")
        for graph in bundle.manifest.graphs:
            yield _check_graph(bundle, graph, engine, damaged)
        del engine  # its memory, before the next one loads
    if for_gpu and device == "auto" and started == ["cpu"]:
        fix = "mend one of the GPU devices above, or use a bundle from `kcvqg-export --target cpu`"
        yield Finding("fault", "devices", "the bundle is for a GPU, but only the CPU can run it, slowly", fix)
    return started


def _check_graph(bundle: Bundle, graph: str, engine: Engine, damaged: Collection[str]) -> Finding:
    check, allowed = f"graph {graph}", TOLERANCE[bundle.manifest.target]
    if any(name == REFERENCE or name.startswith(f"{graph}.") for name in damaged):
        return Finding("skipped", check, "a file that it needs is damaged")  # which could crash its library
    fix = "install the library versions in kcvqg's constraints.txt, or use another --device"
    try:
        run = partial(reference_error, bundle, graph, engine, partial(engine.bind, graph))
        difference = engine.submit(run).result()
    except Exception as error:
        return Finding("fault", check, f"on {engine.device}: {cause(error)}", fix)
    detail = f"{difference:.1%} from the reference on {engine.device}, with {allowed:.0%} allowed"
    # NaN fails too.
    return Finding("ok", check, detail) if difference <= allowed else Finding("fault", check, detail, fix)


def _check_question(
    bundle: Bundle, device: str, facts: Path | None, llm: Path | bool, threads: int | None
) -> Finding:
    try:
        pattern = io.BytesIO()
        ramp = Image.linear_gradient("L")
        Image.merge("RGB", (ramp, ramp.rotate(90), Image.radial_gradient("L"))).save(pattern, "JPEG")
        generator = QuestionGenerator.load(bundle.path, device=device, facts=facts, llm=llm, threads=threads)
        question = generator.ask(pattern.getvalue(), "art")
    except Exception as error:
        fix = "mend any fault above and any file that the error names; else, reinstall kcvqg"
        return Finding("fault", "question", cause(error), fix)
    return Finding("ok", "question", f"about a color pattern, on {question.device}: {question.text}")
