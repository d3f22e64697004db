"""Fresh frames from a camera, or from a video file in its place."""

from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

# While the app is busy, the driver queues a few frames. Reading more than that gets past them.
STALE_FRAMES = 10


def snapshots(
    source: str, seconds: float, preview: Callable[[np.ndarray], None] = lambda frame: None
) -> Iterator[np.ndarray]:
    """A BGR frame, and the next one `seconds` after the caller is done with it. `preview` gets them all.

    `source` is a camera's number or device, or a file. A lost camera exits with status 1, for a restart.
    """
    capture = cv2.VideoCapture(int(source) if source.isdecimal() else source)
    try:
        if not capture.isOpened():
            raise SystemExit(f"cannot open {source}: give a camera's number, such as 0, or a video file")
        rate = capture.get(cv2.CAP_PROP_FPS)
        pause = max(STALE_FRAMES, round(seconds * (rate if rate > 0 else 30)))  # some cameras give no rate
        wait = STALE_FRAMES
        while (frame := capture.read()[1]) is not None:
            preview(frame)
            wait -= 1
            if not wait:
                yield frame
                wait = pause
        if not Path(source).is_file():
            raise SystemExit(f"camera {source} gives no more frames: check its cable")
    finally:
        capture.release()
