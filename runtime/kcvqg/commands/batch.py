"""`kcvqg batch`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from kcvqg.briefs import Intake
from kcvqg.bundle import Bundle
from kcvqg.commands.loader import Loader, with_loader
from kcvqg.errors import exit_on_error
from kcvqg.tokens import Tokenizer


@with_loader
def batch(
    loader: Loader,
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A folder of photos, or a CSV or JSON Lines list.")
    ],
    out: Annotated[Path, typer.Option(help="A JSON Lines file. The same command resumes it.")],
    topic: Annotated[str | None, typer.Option(help="For a folder, and for rows that have none.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
) -> None:
    """Ask a question for each photo or request in INPUT."""
    from kcvqg.batch.job import Job, answered, run

    if ray is not None and (ray in ("", "local") or "://" in ray):
        # A cluster that Ray starts by itself probes cloud metadata addresses, and its client has no Ray Data.
        raise typer.BadParameter("--ray takes a running cluster's HOST:PORT, or auto")
    with exit_on_error():
        opened = Bundle.open(loader.bundle)
        if topic is not None:
            topic = Intake(Tokenizer(opened.tokenizer("decoder"))).name("topic", topic)
        # A list's photos lie beside its name, even if that is a link.
        source = source.resolve() if source.is_dir() else source.parent.resolve() / source.name
        facts, llm = (path and path.resolve() for path in (loader.facts, loader.llm))
        job = Job(source, topic, opened.manifest, replace(loader, bundle=opened.path, facts=facts, llm=llm))
        if ray:
            from kcvqg.batch.on_ray import answered_on_ray

            rows, errors = run(job, out, lambda entries: answered_on_ray(ray, job, entries))
        else:
            rows, errors = run(job, out, lambda entries: answered(job.loader.load(), entries, job.folder))
    typer.echo(f"{out}: {rows} rows, {errors} with an error", err=True)
