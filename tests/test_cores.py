import os

import pytest

from kcvqg import cores


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (None, {}, 16),
        ("0::/", {"cpu.max": "max 100000\n"}, 16),
        ("0::/", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/", {"cpu.max": "20000 100000\n"}, 1),
        ("0::/", {"cpu.max": "3200000 100000\n"}, 16),
        ("0::/a.slice/b:c", {"a.slice/cpu.max": "150000 50000", "a.slice/b:c/cpu.max": "800000 100000"}, 3),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/f00\n0::/", version_1("cpu,cpuacct", 400000), 4),
        ("1:cpu:/kiosk", version_1("cpu", -1) | version_1("cpu/kiosk", 200000), 2),
        ("1:cpu:/", version_1("cpu", -1), 16),
    ],
)
def test_threads_stay_within_the_quota(membership, files, expected, tmp_path, monkeypatch):
    for name, text in (files | ({"membership": f"{membership}\n"} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert cores.available_cores() == expected
