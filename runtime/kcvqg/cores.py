"""How many threads to compute with."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def available_cores() -> int:
    """Those that the process may run on, within its quota. A fraction of a core gets no thread of its own."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min([cores, *_quotas()]), 1)


def _quotas() -> Iterator[int]:
    """In whole cores: that of the process's cgroup and of each one above it."""
    for line in MEMBERSHIP.read_text("utf-8", "surrogateescape").splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers:  # version 2
            root, files = CGROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = CGROUPS / controllers, ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may be told its name on the host, and yet have its own cgroup mounted as the root.
        group = PurePosixPath(name.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such cgroup here, or a quota of "max"
                quota, period = map(int, b" ".join((root / folder / f).read_bytes() for f in files).split())
                if quota > 0:
                    yield quota // period
