"""Text metrics from pycocoevalcap, on lower-case text without punctuation, times 100."""

import re
from collections.abc import Sequence

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider


def plain(text: str) -> str:
    return " ".join(re.sub(r"[^\w\s]", "", text.lower()).split())


def scores(questions: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    found = {index: [plain(text)] for index, text in enumerate(questions)}
    wanted = {index: [plain(text)] for index, text in enumerate(references)}
    bleu, _ = Bleu(4).compute_score(wanted, found, verbose=0)
    cider, _ = Cider().compute_score(wanted, found)
    return {"bleu4": 100 * bleu[3], "cider": 100 * float(cider)}
