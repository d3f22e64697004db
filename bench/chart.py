"""The README's chart, from the JSON of `python -m bench.speed --json`."""

import json
from pathlib import Path
from typing import Annotated, Any

import matplotlib
import typer
from matplotlib.figure import Figure

from bench.speed_report import Report
from kcvqg.commands.options import command_line
from kcvqg.errors import exit_on_error

TITLES = {
    "cold": "cold: a new photo and topic",
    "warm": "warm: a new photo, its facts known",
    "follow-up": "follow-up: the same photo, facts known",
    "batch": "batch: many photos, nothing cached",
}
# Middle tones, which can be read on a white page and on a dark one.
INK, OURS, THEIRS = "#777d85", "#1f7ae0", "#777d8599"
STYLE: Any = {"font.size": 11, "text.color": INK, "ytick.color": INK, "svg.hashsalt": "kcvqg"}

app = command_line()


def draw(report: Report, out: Path) -> None:
    with matplotlib.rc_context(STYLE):
        figure = Figure((9, 4.2), layout="constrained")
        for axes, (scenario, title) in zip(figure.subplots(2, 2).flat, TITLES.items(), strict=True):
            rows = [row for row in report["rows"] if row["scenario"] == scenario]
            times, names = [row["median_ms"] for row in rows], [row["system"] for row in rows]
            colors = [OURS if name == "kcvqg" else THEIRS for name in names]
            bars = axes.barh(range(len(rows)), times, 0.7, color=colors, tick_label=names)
            slower = ["", *(f"  ({time / times[0]:.1f}\N{MULTIPLICATION SIGN})" for time in times[1:])]
            axes.bar_label(bars, list(map("{:,.0f} ms{}".format, times, slower)), padding=4)
            axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
            axes.set(xticks=[], xlim=(0, 1.55 * max(times)), frame_on=False)
            axes.invert_yaxis()
            axes.tick_params(length=0)
        figure.supxlabel(
            f"Time a question on {report['rows'][0]['hardware']}; shorter is better", fontsize=10
        )
        figure.savefig(out, transparent=True, metadata={"Date": None, "Creator": None})


@app.command()
def main(report: Annotated[Path, typer.Argument(help="The JSON file.")], out: Path) -> None:
    with exit_on_error():
        draw(json.loads(report.read_bytes()), out)


if __name__ == "__main__":
    app()
