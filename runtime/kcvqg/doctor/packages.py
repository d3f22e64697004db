"""Checking the installed packages, without importing them."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kcvqg.cores import available_cores
from kcvqg.doctor.findings import Finding

# Each of these is published under several names, and pip lets one overwrite another's files.
CONTESTED = ("onnxruntime", "PIL", "tensorrt_bindings", "llama_cpp", "cv2")


def check_packages() -> Iterator[Finding]:
    machine = f"{platform.system()} {platform.machine()}"
    yield Finding(
        "ok", "system", f"Python {platform.python_version()}, {machine}, cores: {available_cores()}"
    )
    yield from [*_clashes(), *_wrong_versions()] or [Finding("ok", "packages", "none clash or are too old")]


def _clashes() -> Iterator[Finding]:
    providers = metadata.packages_distributions()
    for module in CONTESTED:
        names = sorted({canonicalize_name(name) for name in providers.get(module, ()) if name})
        if len(names) > 1:
            yield Finding(
                "note" if module == "cv2" else "fault",  # apps use OpenCV, but kcvqg does not
                "packages",
                f"{' and '.join(names)} each install `{module}`, and only one of them can work",
                f"run `pip uninstall {' '.join(names)}`, then install just one of them",
            )


def _wrong_versions() -> Iterator[Finding]:
    """Of the extras only ONNX Runtime counts: a Jetson has older CUDA packages on purpose."""
    for needed in _requirements():
        if needed.marker is None or needed.name.startswith("onnxruntime"):
            with suppress(metadata.PackageNotFoundError):
                found, wanted = metadata.version(needed.name), f"{needed.name}{needed.specifier}"
                if not needed.specifier.contains(found, prereleases=True):
                    detail = f"{needed.name} is {found}, and kcvqg needs {wanted}"
                    yield Finding("fault", "packages", detail, f"run `pip install '{wanted}'`")


def _requirements() -> list[Requirement]:
    """None where kcvqg runs from a checkout that is not installed."""
    own = next(iter(metadata.distributions(name="kcvqg")), None)
    return list(map(Requirement, (own and own.requires) or ()))
