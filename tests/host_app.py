"""A program with kcvqg inside, in a process of its own. It prints nothing unless something is wrong."""

import io
import logging
import os
import signal
import sys
import threading
import time
import warnings

import numpy as np
from PIL import Image, ImageFile

from kcvqg import KcvqgError, QuestionGenerator
from kcvqg_export import SAMPLE_PHOTO
from pictures import saved, turned


def settings():
    root = logging.getLogger()
    pillow = (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES)
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return (
        sys.stdout,
        sys.stderr,
        root.level,
        root.handlers[:],
        warnings.filters[:],
        pillow,
        handlers,
        np.geterr(),
    )


def refusal(call, *arguments):
    try:
        call(*arguments)
    except KcvqgError as error:
        return str(error)
    return ""


photo = Image.open(SAMPLE_PHOTO)
bad_exif = saved(photo, "JPEG", exif=turned(6).tobytes()[:20])
Image.MAX_IMAGE_PIXELS = photo.width * photo.height - 1
before = settings()
generator = QuestionGenerator.load(sys.argv[1], threads=2)
expected = generator.ask(SAMPLE_PHOTO, "art").text
assert generator.ask(bad_exif, "art").text and generator.ask(saved(photo, "TIFF"), "art").text
assert refusal(generator.see, bad_exif[:2000])
logging.getLogger("kcvqg").warning("for the host's own handlers alone")
assert settings() == before

with warnings.catch_warnings(record=True) as heard:
    Image.MAX_IMAGE_PIXELS = None
    Image.open(io.BytesIO(bad_exif)).getexif()
assert heard, "the host no longer gets its own warnings"

time.sleep(0.1)
used = time.process_time()
time.sleep(0.3)
assert time.process_time() - used < 0.01, "it uses the CPU while idle"


def fork(*, closing):
    if not (child := os.fork()):
        signal.alarm(120)
        assert "fork" in refusal(generator.ask, photo, "art")
        if closing:
            generator.close()
            assert QuestionGenerator.load(sys.argv[1], threads=2).ask(photo, "art").text == expected
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0, "the child hung or failed"


warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
fork(closing=True)
fork(closing=False)

working, forked = threading.Event(), threading.Event()
turn = [lambda: (working.set(), forked.wait())]
threading.Thread(target=generator._stages.engine.submit, args=turn, daemon=True).start()
working.wait()
fork(closing=False)  # while another thread holds the engine's lock
forked.set()
assert generator.ask(photo, "art").text == expected
