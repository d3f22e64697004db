"""Question quality through the shipped runtime, on the rows with a topic, given topic, type and answer."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import typer
from rich.console import Console
from rich.table import Table

from bench.baselines import matching, most_frequent, nearest_photo, question_type
from bench.parts import measure_parts
from bench.systems import eager_engine, machine
from kcvqg import QuestionGenerator, Request
from kcvqg.bundle import Bundle
from kcvqg.cli import BundleOption, command_line
from kcvqg.errors import exit_on_error
from kcvqg.images import normalize, read_picture
from kcvqg.ort_engine import OrtEngine
from kcvqg_export.progress import progress
from kcvqg_train.data import Row, read_records
from kcvqg_train.frozen import in_chunks
from kcvqg_train.metrics import scores
from kcvqg_train.work import Work, file_stamp

app = command_line()


def ask_all(
    label: str, generator: QuestionGenerator, rows: Sequence[Row], shown: Mapping[Path, Path]
) -> list[str]:
    """`shown` maps a row's photo to the one that the generator gets."""
    scenes = {photo: generator.see(shown[photo]) for photo in progress(list(shown), f"{label}: seeing")}
    requests = (
        Request(scenes[row.image], row.plain_topic, question_type(row), row.answer)
        for row in progress(rows, f"{label}: asking")
    )
    return [question.text for question in generator.ask_many(requests)]


def embed_photos(bundle: Bundle, photos: Sequence[Path], cache: Path) -> dict[Path, np.ndarray]:
    tower, form = OrtEngine(bundle).bind("vision"), bundle.manifest.image

    def embed(stamps: Sequence[tuple[str, int, int]]) -> list[list[float]]:
        pixels = (normalize([read_picture(path, form.size)], form) for path, _, _ in stamps)
        return [tower(pixels=each)["embedding"][0].tolist() for each in pixels]

    source = Path(bundle.manifest.files["vision.onnx.data"].sha256)
    vectors = in_chunks(Work(cache), source, "Embedding photos", list(map(file_stamp, photos)), embed)
    return dict(zip(photos, np.array(vectors, np.float32), strict=True))


@app.command()
def main(
    bundle: BundleOption = None,
    data: Annotated[Path, typer.Option(help="The folder with train.jsonl and the split.")] = Path(
        "../shared/data"
    ),
    split: Annotated[Literal["test", "val"], typer.Option(help="Choose settings on val only.")] = "test",
    quick: Annotated[bool, typer.Option("--quick", help="Skip PyTorch and the nearest photo.")] = False,
    cache: Annotated[Path, typer.Option(help="For the training photos' embeddings.")] = Path("build/bench"),
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    with exit_on_error():
        opened = Bundle.open(bundle)
        every_row = read_records(data / f"{split}.jsonl", Row)
        rows = [row for row in every_row if row.topic]
        photos = list(dict.fromkeys(row.image for row in rows))
        own = {photo: photo for photo in photos}
        wrong = dict(zip(photos, photos[1:] + photos[:1], strict=True))
        matches = matching([row for row in read_records(data / "train.jsonl", Row) if row.topic], rows)

        generator = QuestionGenerator.load(bundle)
        asked = {
            "kcvqg": ask_all("kcvqg", generator, rows, own),
            "kcvqg, wrong photo": ask_all("wrong photo", generator, rows, wrong),
            "kcvqg, no knowledge": ask_all(
                "no knowledge", QuestionGenerator.load(bundle, knowledge="none"), rows, own
            ),
            "most frequent matching question": list(map(most_frequent, matches)),
        }
        if not quick:
            asked["PyTorch fp32"] = ask_all(
                "PyTorch", QuestionGenerator(opened, eager_engine(opened)), rows, own
            )
            embeddings = embed_photos(
                opened, sorted({*photos, *(m.image for each in matches for m in each)}), cache
            )
            asked["nearest photo's matching question"] = [
                nearest_photo(row, each, embeddings) for row, each in zip(rows, matches, strict=True)
            ]
        results = {system: scores(texts, [row.question for row in rows]) for system, texts in asked.items()}
        parts = measure_parts(opened, every_row)

    if as_json:
        systems = [{"system": system, **found} for system, found in results.items()]
        print(
            json.dumps(
                {
                    "machine": machine(),
                    "split": split,
                    "questions": len(rows),
                    "rows": systems,
                    "parts": parts,
                }
            )
        )
        return
    quality = Table(
        "system", "BLEU-4", "CIDEr", "CIDEr of kcvqg's", title=f"{len(rows)} {split} rows with a topic"
    )
    for system, found in results.items():
        share = found["cider"] / max(results["kcvqg"]["cider"], 1e-9)
        quality.add_row(system, f"{found['bleu4']:.1f}", f"{found['cider']:.1f}", f"{share:.1%}")
    working = Table("measure", "share", "rows", title=f"{split} rows with a true fact")
    for name, found in parts.items():
        working.add_row(name, f"{found['percent']:.1f}%", str(found["rows"]))
    Console(width=110).print(quality, working, machine())


if __name__ == "__main__":
    app()
