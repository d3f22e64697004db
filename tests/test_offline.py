"""The runtime opens no socket and writes no file, so it runs read-only. strace sees native code too."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from kcvqg_export import SAMPLE_PHOTO

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")

ASK = f"""
import sys, kcvqg
for knowledge in ("objects", "scene", "none"):
    with kcvqg.QuestionGenerator.load(sys.argv[1], knowledge=knowledge) as generator:
        print(generator.ask({str(SAMPLE_PHOTO)!r}, "art").text)
"""


def side_effects(script, bundle, folder):
    """Without the variables that make ONNX Runtime turn its telemetry off by itself, such as CI."""
    log = folder / "trace"
    environment = {"HOME": str(folder), "PATH": os.environ["PATH"], "PYTHONPATH": os.pathsep.join(sys.path)}
    trace = ["strace", "-f", "-qq", "-e", "trace=%network,openat,mkdir,mkdirat", "-o", log]
    subprocess.run(
        [*trace, sys.executable, "-B", "-c", script, bundle], env=environment, check=True, cwd=folder
    )
    calls = log.read_text().splitlines()
    assert any("openat" in call for call in calls)
    return [
        call for call in calls if re.search(r"\b(socket|connect|mkdir(at)?)\(|O_WRONLY|O_RDWR|O_CREAT", call)
    ]


def test_asking_touches_neither_network_nor_disk(bundle, tmp_path):
    assert side_effects(ASK, bundle, tmp_path) == []


def test_the_trace_would_see_a_socket_and_a_write(bundle, tmp_path):
    script = "import socket, threading; threading.Thread(target=socket.socket).start(); open('file', 'w')"
    calls = "".join(side_effects(script, bundle, tmp_path))
    assert "socket(AF_INET" in calls and "O_CREAT" in calls
