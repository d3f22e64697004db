import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from kcvqg import KcvqgError
from kcvqg.batch.entries import read_entries
from kcvqg.batch.job import Job, run
from kcvqg.bundle import Bundle
from kcvqg.cli import app
from kcvqg.commands.loader import Loader
from kcvqg.errors import DeviceError
from kcvqg.journal import open_journal
from kcvqg.records import json_fields
from kcvqg.wording import Decoder

PATIENCE = 600  # seconds, for a machine under load


@pytest.fixture
def photos(tmp_path, frames):
    (folder := tmp_path / "photos").mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{number:02}.png")
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def batch(bundle, out, generator, monkeypatch):
    monkeypatch.setattr(Loader, "load", lambda _: generator)

    def batch(*arguments, status=0):
        options = ["batch", "--out", out, "--bundle", bundle, *arguments]
        done = CliRunner().invoke(app, list(map(str, options)), catch_exceptions=False)
        assert done.exit_code == status, done.stderr
        return done.stderr

    return batch


def rows(path):
    return [json.loads(line) | {"timings": None} for line in path.read_text().splitlines()]


def listed(path, names):
    path.write_text("image,topic\n" + "".join(f"{name},art\n" for name in names))
    return path


def test_a_folder_gives_a_row_for_each_photo(batch, photos, out, generator):
    (photos / "sub").mkdir()
    (photos / ".cache").mkdir()
    odd = ['a, "b"\n.JPG', os.fsdecode(b"caf\xe9.Png"), "sub/猫.webp"]
    for name in [*odd, "._00.png", ".cache/00.png", "notes.txt"]:
        shutil.copy(photos / "00.png", photos / name)
    (photos / "03.png").write_bytes(b"")
    assert "14 rows, 1 with an error" in batch(photos, "--topic", "Art")
    found = rows(out)
    assert [row["image"] for row in found] == [*(f"{number:02}.png" for number in range(11)), *odd]
    assert "cannot read" in found.pop(3)["error"]
    for row in found:
        expected = json_fields(generator.ask(photos / row["image"], "art")) | {"timings": None}
        assert row.items() >= expected.items()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.csv", "image,topic,type,answer\nphotos/00.png,food,how,3\nphotos/01.png\n"),
        (
            "list.CSV",
            "\ufeffOurs\r\nType;Answer;ID;IMAGE;Topic\r\n"
            "how;3;7;photos/00.png ;food\r\n;;;;\r\n;;;photos/01.png",
        ),
        (
            "list.jsonl",
            '{"Image": "photos/00.png", "topic": "food", "type": "how", "answer": 3}\n\n'
            '{"image": "photos/01.png", "topic": " ", "answer": NaN}',
        ),
    ],
)
def test_a_list_reads_the_same_however_it_is_saved(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content.encode())
    assert [entry[:5] for entry in read_entries(path, "art")] == [
        ("photos/00.png", "food", "how", "3", None),
        ("photos/01.png", "art", None, None, None),
    ]


def test_bad_rows_and_late_failures_cost_no_neighbour(batch, photos, out, generator, monkeypatch):
    questions = Decoder.each_question

    def fussy(self, orders, focus):
        if any(order.brief.topic == "late" for order in orders):
            raise KcvqgError("every question was personal")
        return questions(self, orders, focus)

    monkeypatch.setattr(Decoder, "each_question", fussy)
    bad = {
        '{"image": "00.png", "topic": "late"}': "was personal",
        '{"image": "00.png"': "not a JSON object",
        '{"image": "gone.png"}': "No such file",
        '{"image": "a\\u0000.png"}': "cannot read",
        '{"image": ["00.png"]}': "must be text",
        '{"topic": "art"}': "no image",
        '{"image": "00.png", "type": "a b"}': "first word",
    }
    good = json.dumps({"image": "01.png"})
    (path := photos / "list.jsonl").write_text("".join(f"{good}\n{line}\n" for line in bad) + good)
    batch(path, "--topic", "art")
    found = rows(out)
    assert [row["line"] for row in found] == list(range(1, 16))
    assert {row["text"] for row in found[::2]} == {generator.ask(photos / "01.png", "art").text}
    assert all(cause in row["error"] for cause, row in zip(bad.values(), found[1::2], strict=True))


def test_a_failed_device_stops_the_run_without_error_rows(batch, photos, out, monkeypatch):
    def broken(*_):
        raise DeviceError("the GPU is lost")

    monkeypatch.setattr(Decoder, "each_question", broken)
    assert "GPU is lost" in batch(photos, "--topic", "art", status=1) and not rows(out)


def test_it_resumes_from_any_cut(batch, photos, out):
    path = listed(photos / "list.csv", ["00.png", "00.png", "a,b", "01.png", "00.png"])
    batch(path)
    whole, expected = out.read_bytes(), rows(out)
    first = whole.index(b"\n")
    cuts = [
        whole[:end] for end in (0, 5, 50, first, first + 1, first + 3, whole.index(b"more cells"), -9, None)
    ]
    for cut in [*cuts, whole[: first + 1] + bytes(99)]:
        out.write_bytes(cut)
        assert "5 rows, 1 with an error" in batch(path)
        assert rows(out) == expected


@given(st.lists(st.dictionaries(st.sampled_from("ab"), st.text()), min_size=1, max_size=4), st.data())
def test_a_cut_journal_keeps_its_whole_records(tmp_path_factory, records, data):
    path = tmp_path_factory.mktemp("journal") / "out.jsonl"
    with open_journal(path, "job", "") as journal:
        for record in records:
            journal.append(record)
    whole = path.read_bytes()
    os.truncate(path, data.draw(st.integers(0, len(whole))))
    with open_journal(path, "job", "") as journal:
        for record in records[len(list(journal.records())) :]:
            journal.append(record)
    assert path.read_bytes() == whole


def test_only_new_photos_and_requests_are_asked(batch, photos, out):
    batch(photos, "--topic", "art")
    before = out.read_bytes()
    (photos / "05.png").rename(photos / "0.png")
    batch(photos, "--topic", "art")
    assert out.read_bytes().startswith(before) and [row["image"] for row in rows(out)[11:]] == ["0.png"]
    out.unlink()
    batch(listed(photos / "list.csv", ["01.png", "02.png"]))
    batch(listed(photos / "list.csv", ["03.png", "02.png", "01.png", "01.png"]))
    assert [row["image"] for row in rows(out)] == ["01.png", "02.png", "03.png", "01.png"]


def test_another_jobs_output_is_left_alone(batch, photos, out):
    path = listed(photos / "list.csv", ["00.png", "01.png"])
    batch(path)
    before = out.read_bytes()
    for other in ([photos, "--topic", "art"], [path, "--topic", "food"], [path, "--no-llm"]):
        assert "not the output of this job" in batch(*other, status=1)
    assert "no longer asks" in batch(listed(path, ["02.png"]), status=1)
    assert out.read_bytes() == before


@pytest.mark.parametrize(
    "content", [b"notes", b"a\nb\n", b'{"image": "00.png"}', b'{"a": ', b"[1]\n", bytes(99)]
)
def test_another_file_is_left_alone(batch, photos, out, content):
    out.write_bytes(content)
    assert "not the output of this job" in batch(photos, "--topic", "art", status=1)
    assert out.read_bytes() == content


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("list.csv", "photo,topic\na.jpg,art\n", "no header"),
        ("list.csv", 'image,topic\n"a.jpg,art\nb.jpg,art\n', "line 2: unexpected end"),
        ("list.csv", "image,topic\n", "no request"),
        ("list.jsonl", '{"image": "a.jpg"}\n', "give --topic"),
        ("list.json", '[\n{"image": "a.jpg"},\n]', "Line 1: the line is not a JSON object"),
        ("list.xlsx", "", "neither a folder nor a list"),
    ],
)
def test_bad_input_is_refused_before_any_output(batch, tmp_path, out, name, content, cause):
    (tmp_path / name).write_text(content)
    assert cause in batch(tmp_path / name, status=1) and not out.exists()


def test_bad_options_are_refused_before_any_output(batch, photos, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    assert "give --topic" in batch(photos, status=1)
    assert "there is no" in batch(photos / "gone", "--topic", "art", status=1)
    assert "topic is empty" in batch(photos, "--topic", " ", status=1)
    assert "running cluster" in batch(photos, "--topic", "art", "--ray", "local", status=2)
    assert "`ray` extra" in batch(photos, "--topic", "art", "--ray", "nowhere", status=1)
    assert not out.exists()


def test_a_long_list_takes_no_more_memory(bundle, tmp_path):
    def peak(count):
        path = listed(tmp_path / f"{count}.csv", range(count))
        job = Job(path, None, Bundle.open(bundle).manifest, Loader())
        tracemalloc.start()
        done = run(job, path.with_suffix(".jsonl"), lambda entries: ({} for _ in entries))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert done == (count, 0)
        return most

    assert peak(500) + 100_000 > peak(5000)


GATE = """
import os, sys, time

def hold(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".png") and os.path.exists(f"{arguments[0]}.gate"):
        os.remove(f"{arguments[0]}.gate")
        time.sleep(3600)

sys.addaudithook(hold)
"""


@pytest.fixture
def gated(tmp_path):
    """An environment where the first process to open a photo with a gate stops there until it is killed."""
    (tmp_path / "sitecustomize.py").write_text(GATE)
    paths = filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


@contextmanager
def held_at(photo, env, *arguments):
    """Starts `kcvqg batch`, and enters once it has come to `photo`."""
    (gate := Path(f"{photo}.gate")).touch()
    program = Path(sys.executable).with_name("kcvqg")
    with subprocess.Popen([program, "batch", *map(str, arguments)], env=env) as process:
        try:
            deadline = time.monotonic() + PATIENCE
            while gate.exists():
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            yield process
        finally:
            process.kill()


def test_a_second_run_is_refused_and_a_killed_one_resumes(batch, photos, out, bundle, gated):
    batch(photos, "--topic", "art")
    expected = rows(out)
    out.unlink()
    with held_at(photos / "09.png", gated, photos, "--topic", "art", "--out", out, "--bundle", bundle):
        assert "another run" in batch(photos, "--topic", "art", status=1)
    assert 0 < len(rows(out)) < len(expected)
    batch(photos, "--topic", "art")
    assert rows(out) == expected


CLUSTER = """
import sys, ray
cluster = ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20)
print(cluster.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


@pytest.fixture
def cluster(gated):
    """Its process, address and environment. It stays on loopback and probes no other address."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:  # short, for Ray's socket paths
        # Without this file Ray asks the clouds' metadata addresses where it is, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        env = {name: value for name, value in gated.items() if not name.startswith("RAY_")} | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "none",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # also on Linux: loopback, with no search for a route
        }
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
        with subprocess.Popen([sys.executable, "-c", CLUSTER], env=env, text=True, **options) as process:
            address = process.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield process, address, env


def kill_workers(head):
    killed = 0
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(ProcessLookupError, FileNotFoundError):
            pid = int(folder.name)
            if os.getsid(pid) == head.pid and (folder / "cmdline").read_bytes().startswith(b"ray::MapWorker"):
                os.kill(pid, signal.SIGKILL)
                killed += 1
    return killed


@pytest.mark.skipif(not find_spec("ray"), reason="the `ray` extra is not installed")
def test_ray_resumes_with_the_same_rows_though_its_workers_are_killed(batch, photos, out, bundle, cluster):
    head, address, env = cluster
    names = [f"{number % 10:02}.png" for number in range(100)]
    names[20], names[80] = "gone.png", "10.png"
    path = listed(photos / "list.csv", names)
    batch(path)
    expected = rows(out)
    os.truncate(out, out.read_bytes().index(b'"line": 7'))
    options = ("--out", out, "--bundle", bundle, "--ray", address)
    with held_at(photos / "10.png", env, path, *options) as process:
        assert kill_workers(head)
        assert process.wait(PATIENCE) == 0
    assert rows(out) == expected
