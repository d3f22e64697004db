"""`kcvqg facts`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from kcvqg.briefs import Intake
from kcvqg.bundle import TAGS, Bundle
from kcvqg.commands.options import BundleOption, DeviceOption, LlmOption, PersonalOption, ThreadsOption
from kcvqg.devices import on_device
from kcvqg.engine import Engine, batches
from kcvqg.errors import DeviceError, KcvqgError, exit_on_error
from kcvqg.facts_file import facts_table
from kcvqg.generator import QuestionGenerator
from kcvqg.records import Scene
from kcvqg.sources import FACTS, Sources, fact_writer
from kcvqg.tags import Tagger
from kcvqg.tokens import Tokenizer


def facts(
    topics: Annotated[list[str], typer.Option("--topic", help="Repeat it for more topics.")],
    out: Annotated[Path, typer.Option(help="The CSV file. What it already holds is kept.")],
    photos: Annotated[
        list[Path] | None, typer.Argument(exists=True, help="Photos or folders, whose objects to cover.")
    ] = None,
    objects: Annotated[list[str] | None, typer.Option("--object", help="Repeat it for more objects.")] = None,
    count: Annotated[int, typer.Option(min=1, max=FACTS, help="The most facts on an object and topic.")] = 1,
    bundle: BundleOption = None,
    llm: LlmOption = None,
    allow_personal: PersonalOption = False,
    device: DeviceOption = "auto",
    threads: ThreadsOption = None,
) -> None:
    """Draft a facts file with the LLM: for the objects given or in PHOTOS, else for the whole vocabulary."""
    from kcvqg.facts_draft import PROMPTS, drafted, journal_path, open_draft
    from kcvqg.progress import progress

    with exit_on_error():
        opened = Bundle.open(bundle)
        intake = Intake(Tokenizer(opened.tokenizer("decoder")))
        topics = [intake.name("topic", topic) for topic in topics]
        names = [intake.name("object", name) for name in objects or ()]

        def load(engine: Engine) -> tuple[Engine, Sources]:
            writer = engine.submit(partial(fact_writer, opened, engine, "objects", llm or True, threads))
            return engine, Sources(None, writer.result(), intake, guarded=not allow_personal)

        with open_draft(out, intake) as draft:
            engine, sources = on_device(device, opened, threads, load)
            if photos:
                names += _objects_in(photos, QuestionGenerator(opened, engine, "none").see)
            elif not names:
                names = [*Tagger.load(opened.path / TAGS).names, *draft.file.objects.values()]
            pairs, added, barren = draft.missing(names, topics), 0, 0
            for batch in progress(list(batches(len(pairs), PROMPTS // count)), "Writing batches of facts"):
                found = engine.submit(partial(drafted, pairs[batch], count, sources, intake)).result()
                draft.add(pairs[batch], found)
                added, barren = added + sum(map(len, found)), barren + found.count([])
        typer.echo(f"{out}: {added} facts added. The LLM can be wrong, so review them.", err=True)
        if added and "aim" not in facts_table(out).columns:
            typer.echo(f"{out} has no aim column: with one, new facts give better questions.", err=True)
    if barren:
        typer.echo(f"It wrote no usable fact for {barren} of {len(pairs)} objects and topics.", err=True)
    if not pairs:
        typer.echo(
            f"All were drafted before. To get deleted rows back, delete {journal_path(out)}.", err=True
        )


def _objects_in(paths: Sequence[Path], see: Callable[[Path], Scene]) -> Iterator[str]:
    from kcvqg.batch.entries import photos_in
    from kcvqg.progress import progress

    photos = [photo for path in paths for photo in (photos_in(path) if path.is_dir() else [path])]
    seen = False
    for photo in progress(photos, "Looking at photos"):
        try:
            yield from see(photo).objects
            seen = True
        except DeviceError:
            raise
        except KcvqgError as error:
            typer.echo(f"skipped: {error}", err=True)
    if not seen:
        raise KcvqgError(f"found no photo to read in {paths[0]}: check the path")
