"""A museum kiosk: shows the camera, and every few seconds a question about what it sees. Esc ends it."""

import argparse
import sys
import textwrap

import cv2
import numpy as np

from camera import snapshots
from kcvqg import KcvqgError, QuestionGenerator


def show(frame: np.ndarray, text: str) -> None:
    picture = cv2.resize(frame, (960, 960 * frame.shape[0] // frame.shape[1]))
    banner = np.zeros((130, 960, 3), np.uint8)
    for row, line in enumerate(textwrap.wrap(text, 50), 1):
        cv2.putText(
            banner, line, (20, 38 * row), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2, cv2.LINE_AA
        )
    cv2.namedWindow("kcvqg", cv2.WINDOW_AUTOSIZE | cv2.WINDOW_GUI_NORMAL)  # no toolbar for visitors to find
    cv2.imshow("kcvqg", np.vstack([picture, banner]))
    if cv2.waitKey(1) == 27:
        sys.exit()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="0", help="a camera's number or a video file")
    parser.add_argument("--topic", default="history")
    parser.add_argument("--every", type=float, default=8, help="seconds between questions")
    parser.add_argument("--bundle")
    parser.add_argument("--facts", help="a CSV file of your own facts, to use in place of the LLM's")
    parser.add_argument("--headless", action="store_true", help="only print the questions")
    options = parser.parse_args()
    try:
        generator = QuestionGenerator.load(options.bundle, facts=options.facts, llm=not options.facts)
    except KcvqgError as error:
        sys.exit(str(error))

    text = ""

    def preview(frame: np.ndarray) -> None:
        if not options.headless:
            show(frame, text)

    for frame in snapshots(options.source, options.every, preview):
        try:
            text = generator.ask(generator.see(frame, bgr=True), options.topic).text
            print(text, flush=True)
        except KcvqgError as error:  # a covered lens, say: the next frame may be fine
            text = "Show me something."
            print(error, file=sys.stderr)


if __name__ == "__main__":
    main()
