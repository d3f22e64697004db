"""A robot that asks what the things it sees are for, and learns from the replies. Ctrl-D ends it."""

import argparse
import sys

from camera import snapshots
from kcvqg import KcvqgError, QuestionGenerator, Triplet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="0", help="a camera's number or a video file")
    parser.add_argument("--every", type=float, default=2, help="seconds between looks")
    parser.add_argument("--bundle")
    options = parser.parse_args()
    try:
        generator = QuestionGenerator.load(options.bundle, knowledge="none")  # triplets need no LLM
    except KcvqgError as error:
        sys.exit(str(error))

    known: dict[str, Triplet] = {}
    for frame in snapshots(options.source, options.every):
        try:
            scene = generator.see(frame, bgr=True)
            thing = scene.objects[0]
            if thing in known:
                continue
            question = generator.ask_for(scene, (thing, "UsedFor", "[MASK]")).text
            # A reply answers the question as it came out, so it is filed under that question's relation.
            _, relation, guess = generator.parse(scene, question)
            reply = input(f"{question} (my guess: {guess}) ").strip()
        except KcvqgError as error:  # a covered lens, say: the next frame may be fine
            print(error, file=sys.stderr)
        except EOFError:
            return
        else:
            if reply:
                known[thing] = Triplet(thing, relation, reply)
                print("learned:", " | ".join(known[thing]), flush=True)


if __name__ == "__main__":
    main()
