"""The `kcvqg` command."""

import io
import sys
import warnings

from kcvqg.commands.ask import ask, parse
from kcvqg.commands.batch import batch
from kcvqg.commands.doctor import doctor
from kcvqg.commands.engines import engines
from kcvqg.commands.facts import facts
from kcvqg.commands.options import command_line
from kcvqg.commands.serve import serve

app = command_line()
for command in (ask, parse, batch, facts, serve, doctor, engines):
    app.command()(command)


@app.callback()
def main() -> None:
    """Look at a photo and ask a question about it, offline."""
    warnings.filterwarnings("ignore", module="PIL")  # a photo is either read or refused with one line
    if isinstance(sys.stdout, io.TextIOWrapper):  # a locale such as Latin-1 lacks some characters
        sys.stdout.reconfigure(errors="backslashreplace")
