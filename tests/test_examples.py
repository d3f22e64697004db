import io
import re
import sys
from itertools import count
from unittest.mock import Mock

import cv2
import pytest

import camera
import kiosk
import robot
from kcvqg import KcvqgError, QuestionGenerator
from kcvqg_export import SAMPLE_PHOTO

BLANK = "the image is blank: check that the lens is uncovered and that there is light\n"


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Four shots, each as long as the pause between two snapshots. In the second the lens is covered."""
    path = str(tmp_path_factory.mktemp("video") / "visit.avi")
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"MJPG"), camera.STALE_FRAMES, (320, 240))
    cat, cup = (
        cv2.resize(cv2.imread(str(SAMPLE_PHOTO.with_stem(name))), (320, 240)) for name in ("cat", "coffee")
    )
    for shot in (cat, 0 * cat, cup, cat):
        for _ in range(camera.STALE_FRAMES):
            writer.write(shot)
    writer.release()
    return path


@pytest.fixture
def run(bundle, video, monkeypatch, capsys):
    def run(example, *options, replies=""):
        monkeypatch.setattr(sys, "argv", ["", video, "--bundle", str(bundle), "--every", "1", *options])
        monkeypatch.setattr(sys, "stdin", io.StringIO(replies))
        example.main()
        return capsys.readouterr()

    return run


def test_the_kiosk_asks_about_each_shot_and_survives_a_covered_lens(run, video, generator):
    out, errors = run(kiosk, "--headless", "--topic", "art")
    cat, _, cup, again = (frame[..., ::-1] for frame in camera.snapshots(video, 1))
    assert out.splitlines() == [generator.ask(frame, "art").text for frame in (cat, cup, again)]
    assert errors == BLANK


def test_the_kiosks_window_shows_the_question_until_escape(run, monkeypatch):
    shown = []
    monkeypatch.setattr(cv2, "namedWindow", Mock())
    monkeypatch.setattr(cv2, "imshow", lambda name, picture: shown.append(picture[-100:].any()))
    monkeypatch.setattr(cv2, "waitKey", lambda delay: 27 if shown[-1] else -1)
    with pytest.raises(SystemExit) as end:
        run(kiosk)
    assert end.value.code is None and shown == [False] * camera.STALE_FRAMES + [True]


def test_the_robot_learns_about_each_thing_once(run, real_bundle):
    """The tiny bundle's random decoder writes no triplets."""
    out, errors = run(robot, "--bundle", str(real_bundle), replies="company\nwaking up\nunused\n")
    cat, cup = out.splitlines()
    assert re.fullmatch(r".+\? \(my guess: .+\) learned: .*(cat|kitten) \| \w+ \| company", cat)
    assert cup.endswith("| UsedFor | waking up") and errors == BLANK


def test_the_robot_goes_on_after_errors_and_ends_with_its_input(run, monkeypatch):
    results = [KcvqgError("found no triplet"), ("cup", "UsedFor", "tea")]
    monkeypatch.setattr(QuestionGenerator, "parse", Mock(side_effect=results))
    out, errors = run(robot)
    assert errors == f"found no triplet\n{BLANK}" and out.endswith("? (my guess: tea) ")


class QueueingCamera:
    """Its frames are the times when they were taken. Like a driver, it keeps four and drops newer ones."""

    def __init__(self):
        self.clock, self.queue, self.plugged = count(), [], True

    def fill(self):
        self.queue = [next(self.clock) for _ in range(1000)][:4]
        return next(self.clock)

    def read(self):
        return self.plugged, (self.queue.pop(0) if self.queue else next(self.clock)) if self.plugged else None

    def get(self, property):
        return 0

    def isOpened(self):
        return True

    def release(self):
        pass


def test_a_snapshot_is_newer_than_the_work_before_it_and_a_lost_camera_is_an_error(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", {0: (device := QueueingCamera())}.get)
    snapshots = camera.snapshots("0", 0)
    next(snapshots)
    work_ended = device.fill()
    assert next(snapshots) > work_ended
    device.plugged = False
    with pytest.raises(SystemExit, match="no more frames"):
        next(snapshots)


def test_a_missing_video_is_named(tmp_path):
    with pytest.raises(SystemExit, match=r"cannot open .*none\.avi"):
        next(camera.snapshots(str(tmp_path / "none.avi"), 1))
