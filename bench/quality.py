"""Question quality through the shipped runtime. Without a command: trained topics, K-VQG and the parts."""

from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

import typer

from bench import ratings as rated
from bench.ablation import AblatedEngine
from bench.cases import FOLDER
from bench.left_out import NO_VECTOR, SAMPLES, TOPICS, LeftOut
from bench.parts import measure_parts
from bench.rating_pack import merge_pack, write_pack
from bench.report import Rows, show
from bench.systems import machine
from bench.trained_topics import topic_scores, triplet_scores, variant_scores
from kcvqg import KcvqgError, QuestionGenerator
from kcvqg.bundle import Bundle
from kcvqg.commands.options import BundleOption, command_line
from kcvqg.errors import exit_on_error
from kcvqg_export.writer import vocabulary
from kcvqg_train.data import Label, Row, TextRow, read_records, written_examples
from kcvqg_train.metrics import scores
from kcvqg_train.run import Data
from kcvqg_train.work import Work

DATA = Path("../shared/data")
DataOption = Annotated[Path, typer.Option(help="The folder with train.jsonl and the splits.")]
SplitOption = Annotated[Literal["test", "val"], typer.Option(help="Choose settings on val only.")]
JsonOption = Annotated[bool, typer.Option("--json")]
FolderOption = Annotated[Path, typer.Option(help="With cases.tsv, questions.tsv and ratings.tsv.")]

app = command_line()


@app.callback(invoke_without_command=True, help=__doc__)
def main(
    context: typer.Context,
    bundle: BundleOption = None,
    data: DataOption = DATA,
    split: SplitOption = "test",
    quick: Annotated[bool, typer.Option("--quick", help="Skip PyTorch and the nearest photo.")] = False,
    all_metrics: Annotated[
        bool, typer.Option("--all-metrics/--few-metrics", help="METEOR needs Java, and BERTScore a download.")
    ] = True,
    cache: Annotated[Path, typer.Option(help="For the training photos' embeddings.")] = Path("build/bench"),
    as_json: JsonOption = False,
) -> None:
    if context.invoked_subcommand:
        return
    with exit_on_error():
        engine = AblatedEngine(Bundle.open(bundle))
        training, every_row = (read_records(data / f"{name}.jsonl", Row) for name in ("train", split))
        rows, tables = [row for row in every_row if row.topic], dict[str, Rows]()
        tables["trained topics"], tables["variants"] = topic_scores(
            engine, training, rows, None if quick else cache, all_metrics=all_metrics
        )
        if triplets := [row for row in every_row if row.masked_triplet]:
            tables["triplet to question"], tables["parser"] = triplet_scores(
                engine, triplets, all_metrics=all_metrics
            )
        tables["parts"] = {name: {**found} for name, found in measure_parts(engine, every_row).items()}
    show(tables, {"split": split, "questions": len(rows), "machine": machine()}, as_json=as_json)


@app.command()
def left_out(
    bundle: BundleOption = None,
    data: DataOption = DATA,
    split: SplitOption = "test",
    topic: Annotated[list[str] | None, typer.Option(help="Default: the paper's five.")] = None,
    without_vector: Annotated[
        str, typer.Option(help="The topic that gets a run with no topic vector.")
    ] = "color",
    samples: Annotated[int, typer.Option(min=1, help="Each run's training budget.")] = SAMPLES,
    work: Annotated[Path, typer.Option(help="Caches and checkpoints; a killed run resumes.")] = Path(
        "build/train"
    ),
    as_json: JsonOption = False,
) -> None:
    """Train without a topic and test on it, with the ablations."""
    with exit_on_error():
        tested = read_records(data / f"{split}.jsonl", Row)
        by_topic = {name: [row for row in tested if row.plain_topic == name] for name in topic or TOPICS}
        if missing := [name for name, rows in by_topic.items() if not rows]:
            raise KcvqgError(f"no {split} row has the topic {missing[0]!r}")
        labels, text_only = data / "labels_train.jsonl", data / "train_text_only.jsonl.gz"
        material = Data(
            read_records(data / "train.jsonl", Row),
            [],
            read_records(labels, Label) if labels.exists() else [],
            written_examples(),
            vocabulary(),
            read_records(text_only, TextRow) if text_only.exists() else [],
        )
        runs, tables = LeftOut(Bundle.open(bundle), material, Work(work), samples), dict[str, Rows]()
        each_topic: dict[str, list[dict[str, float]]] = {}
        for name, rows in by_topic.items():
            asked = runs.ask(name, rows, without_vector=name == without_vector)
            references = [row.question for row in rows]
            tables[f"{name} ({len(rows)} rows)"] = variant_scores(asked["discriminator"], asked, references)
            for variant in (each for each in asked if each != NO_VECTOR):
                each_topic.setdefault(variant, []).append(scores(asked[variant], references))
        tables["mean"] = {
            variant: {metric: fmean(each[metric] for each in found) for metric in found[0]}
            for variant, found in each_topic.items()
        }
    show(tables, {"split": split, "samples": samples, "machine": machine()}, as_json=as_json)


@app.command()
def pack(
    out: Annotated[Path, typer.Argument(help="A new folder for the rater.")],
    system: Annotated[
        list[str] | None, typer.Option(help="Ask only these again. Default: all three.")
    ] = None,
    bundle: BundleOption = None,
    data: DataOption = DATA,
    folder: FolderOption = FOLDER,
) -> None:
    """Ask the cases on unseen topics, and write a blind pack for a rater."""
    with exit_on_error():
        rated.ask_cases(system or rated.SYSTEMS, QuestionGenerator.load(bundle), data, folder)
        print(f"{write_pack(out, data, folder)} sheets in {out}")


@app.command()
def ratings(
    merge: Annotated[Path | None, typer.Option(help="First store the scores of this rated pack.")] = None,
    folder: FolderOption = FOLDER,
    as_json: JsonOption = False,
) -> None:
    """The stored ratings on unseen topics."""
    with exit_on_error():
        if merge:
            merge_pack(merge, folder)
        found = rated.summarize(folder)
    tables: dict[str, Rows] = {
        "ratings": {system: {**each.means} for system, each in found.items()},
        "kcvqg minus": {
            system: {**each.kcvqg_minus_this} for system, each in found.items() if each.kcvqg_minus_this
        },
    }
    show(tables, {"labels": "model-labelled"}, as_json=as_json, digits=2)


if __name__ == "__main__":
    app()
