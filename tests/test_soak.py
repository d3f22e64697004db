import json
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bench import soak


def test_a_short_soak_reports_each_window(bundle):
    options = ["--bundle", str(bundle), "--frames", "25", "--batch", "2", "--json"]
    rows = json.loads(CliRunner().invoke(soak.app, options).stdout)["rows"]
    assert [row["frames"] for row in rows] == [2, 5, 7, 10, 12, 15, 17, 20, 22, 25]
    assert all(row["memory_mib"] > 0 and not row["refused"] for row in rows)


def test_the_speed_benchmarks_need_no_train_extra():
    code = "import sys; sys.modules['pycocoevalcap'] = None; import bench.serving, bench.soak, bench.speed"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1]).returncode == 0


def test_it_goes_on_after_a_covered_lens(generator):
    *_, good, covered = islice(soak.camera(0.5), soak.COVERED_EVERY)
    assert soak.refusals(generator, [covered, good, covered, good]) == 2


@pytest.mark.parametrize("change", [{"memory_mib": 110}, {"median_ms": 13}, {"threads": 5}, {"refused": 99}])
def test_growth_is_a_fault(change):
    flat = [soak.Window(100, 0, 10, 20, 100, 4, 6)] * soak.WINDOWS
    assert not soak.faults(flat) and len(soak.faults([*flat[1:], replace(flat[0], **change)])) == 1
