"""The bundle's scores on the rows with a topic and on those with a triplet."""

from collections.abc import Sequence
from pathlib import Path

from bench.ablation import AblatedEngine, ask_rows
from bench.baselines import embed_photos, matching, most_frequent, nearest_photo
from bench.report import Rows
from bench.systems import eager_engine
from kcvqg import KcvqgError, QuestionGenerator
from kcvqg.progress import progress
from kcvqg_train.data import Row
from kcvqg_train.metrics import cider_difference, distinct_share, full_scores, parser_scores


def topic_scores(
    engine: AblatedEngine,
    training: Sequence[Row],
    rows: Sequence[Row],
    cache: Path | None,
    *,
    all_metrics: bool,
) -> tuple[Rows, Rows]:
    """kcvqg and the baselines; then its variants. `cache` asks for PyTorch and the nearest photo too."""
    bundle, references = engine.bundle, [row.question for row in rows]
    photos = list(dict.fromkeys(row.image for row in rows))
    matches = matching([row for row in training if row.topic], rows)
    generator = QuestionGenerator(bundle, engine)
    ours = ask_rows("kcvqg", generator, rows)
    systems = {"kcvqg": ours, "most frequent matching question": list(map(most_frequent, matches))}
    variants = {}
    for engine.pick in ("random fact", "no knowledge"):
        variants[str(engine.pick)] = ask_rows(engine.pick, generator, rows)
    engine.pick = "discriminator"
    wrong = dict(zip(photos, photos[1:] + photos[:1], strict=True))
    blind = QuestionGenerator(bundle, engine, "none")
    variants["no knowledge, wrong photo"] = ask_rows("wrong photo", blind, rows, wrong)
    if cache:
        eager = eager_engine(bundle)
        variants["PyTorch fp32"] = ask_rows("PyTorch", QuestionGenerator(bundle, eager), rows)
        variants["PyTorch fp32, no knowledge"] = ask_rows(
            "PyTorch", QuestionGenerator(bundle, eager, "none"), rows
        )
        embeddings = embed_photos(
            bundle, sorted({*photos, *(m.image for each in matches for m in each)}), cache
        )
        systems["nearest photo's matching question"] = [
            nearest_photo(row, each, embeddings) for row, each in zip(rows, matches, strict=True)
        ]
    return {
        name: {
            **full_scores(texts, references, meteor=all_metrics, bertscore=all_metrics),
            "distinct": distinct_share(texts),
        }
        for name, texts in systems.items()
    }, variant_scores(ours, variants, references)


def variant_scores(ours: Sequence[str], variants: dict[str, list[str]], references: Sequence[str]) -> Rows:
    found: Rows = {}
    for name, texts in variants.items():
        scores = full_scores(texts, references, meteor=False, bertscore=False)
        change = cider_difference(texts, ours, references)
        found[name] = {"bleu4": scores["bleu4"], "cider": scores["cider"], "cider_change": change}
    return found


def triplet_scores(engine: AblatedEngine, rows: Sequence[Row], *, all_metrics: bool) -> tuple[Rows, Rows]:
    """Triplet to question, and the parser. A question that it cannot parse counts as wrong."""
    generator = QuestionGenerator(engine.bundle, engine, "none")
    questions, parsed, wanted = [], [], []
    for row in progress(rows, "Triplets"):
        assert row.triplet and row.masked_triplet
        scene = generator.see(row.image)
        questions.append(generator.ask_for(scene, row.masked_triplet).text)
        wanted.append(row.triplet)
        try:
            parsed.append(tuple(generator.parse(scene, row.question)))
        except KcvqgError:
            parsed.append(("", "", ""))
    scores = full_scores(questions, [row.question for row in rows], meteor=all_metrics, bertscore=all_metrics)
    return (
        {"kcvqg": {**scores, "distinct": distinct_share(questions), "rows": len(rows)}},
        {"kcvqg": {**parser_scores(parsed, wanted)}},
    )
