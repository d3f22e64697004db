"""`kcvqg engines`."""

import typer

from kcvqg.commands.options import BundleOption
from kcvqg.errors import exit_on_error
from kcvqg.generator import QuestionGenerator
from kcvqg.gpu.engine_cache import cache_folder


def engines(bundle: BundleOption = None) -> None:
    """Build and check the TensorRT engines for this GPU now, so that no later start has to."""
    with exit_on_error():
        QuestionGenerator.load(bundle, device="tensorrt")
    typer.echo(cache_folder())
