"""The answer: the sentences that open the report."""

import math
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.model import Source
from orchestrator.reporting.phrases import estimated, number, span, split_name
from orchestrator.reporting.readers.results import verdicts
from orchestrator.stats.intervals import ROUNDING
from orchestrator.stats.metrics import FEWEST_PATIENTS
from orchestrator.stats.names import METRICS
from orchestrator.sweep.edges import edges, larger_budget
from orchestrator.sweep.labels import show
from orchestrator.text import count, listed

ADAPTIVE = {"halving": "halving", "race": "racing", "tpe": "TPE"}
ALONE = "Every other ranked configuration is measurably worse."


def adaptive_methods(sources: Sequence[Source]) -> list[str]:
    """Those that used held-out scores to decide what was trained."""
    studies = [source.study for source in sources if source.study]
    used = {name for study in studies for name in (*study["dropped_by"], *study["methods"])}
    return [title for name, title in ADAPTIVE.items() if name in used]


def is_adaptive(sources: Sequence[Source]) -> bool:
    return bool(adaptive_methods(sources))


def _against_the_rest(analysis: Analysis) -> Iterator[str]:
    summary = analysis.summary
    comparisons = analysis.tables["comparisons"]
    second, rivals = comparisons.iloc[1], comparisons.iloc[1:]
    unknown = int(rivals.difference_low.isna().sum())
    others = summary["tied"] - 1 - unknown - len(analysis.ahead)
    sign = -analysis.sign  # so that a lead is positive
    low, high = sorted(sign * second[f"difference_{end}"] for end in ("low", "high"))
    verb, lead = "trails", sign * second.difference
    if lead < -ROUNDING:
        verb, lead, low, high = "leads", -lead, -high, -low
    gap = f"The runner-up {verb} by {'under 0.001' if 0 < lead < 5e-4 else number(lead)}"
    gap += " on the images that they share" * (second.config_id in analysis.partly_paired)
    said = [gap + ("." if math.isnan(low) else f" ({number(low)} to {number(high)}).")]
    if others:
        said.append(
            f"The data cannot tell {count(others, 'other configuration')} apart from the leader."
        )
    if unknown:
        said.append(f"Not compared, for want of patients: {count(unknown, 'configuration')}.")
    yield " ".join(said if said[1:] or analysis.ahead else [*said, ALONE])
    if len(analysis.axes) > 1 and summary["tied"] < len(analysis.ranked):
        yield from _what_mattered(analysis)


def _what_mattered(analysis: Analysis) -> Iterator[str]:
    effects = analysis.tables["effects"]
    if effects.empty:
        return
    clear = effects[(effects.effect_low > 0) | (effects.effect_high < 0)]
    for axis, share in clear.groupby("axis").importance.first().nlargest(1).items():
        # Its own share must exceed all that any other setting could claim.
        rivals = effects.loc[effects["axis"] != axis, ["importance", "apparent_importance"]]
        if not (rivals >= share).any(axis=None):
            yield (
                f"What mattered most is {axis}, which accounts for "
                f"{share:.0%} of the variation in {METRICS[analysis.metric].title}."
            )
            return
    if entangled(analysis):
        yield "Several settings change together here, so none can be said to have mattered most."


def entangled(analysis: Analysis) -> list[str]:
    """The settings whose effects these configurations cannot separate."""
    effects = analysis.tables["effects"]
    return list(effects["axis"][effects.undefined != ""].unique())


def _what_it_spans(analysis: Analysis) -> Iterator[str]:
    summary, task, title = analysis.summary, analysis.source.task, METRICS[analysis.metric].title
    covered, classes = summary["covered"], task.classes
    if left := [name for name in classes if name not in covered]:
        names = listed(left if len(left) < 6 else [*left[:4], f"{len(left) - 4} more"])
        why = "Too rare to score" if set(left).isdisjoint(analysis.covered) else "Undefined"
        yield (
            f"Means over the {task.plural} cover {len(covered)} of {len(classes)}. {why}, and "
            f"left out: {names}."
        )
    elif not task.essential:
        yield f"Means cover {f'all {len(classes)} {task.plural}' if classes[1:] else classes[0]}."
    for kind, opening in (
        ("repeats", "The score is the mean of"),
        ("sites", "The score differs between"),
    ):
        if spread := summary.get(kind):
            yield (
                f"{opening} {spread['count']} {kind}, whose {title} runs from "
                f"{number(spread['lowest'])} to {number(spread['highest'])}, with a standard "
                f"deviation of {number(spread['sd'])}. The interval leaves that out: it is for "
                + ("other patients at these same sites." if kind == "sites" else "other patients.")
            )


def correction(analysis: Analysis, sources: Sequence[Source], subject: str) -> str:
    summary, how = analysis.summary, "Partly corrected" if is_adaptive(sources) else "Corrected"
    value = estimated(summary, "corrected")
    if analysis.sign * (round(summary["corrected"], 3) - round(summary["score"], 3)) < 0:
        return (
            f"The best of many scores is optimistic. {how} for that choice, {subject} is {value}."
        )
    return f"{how} for being the best of many, {subject} is {value}."


def _recalls(classes: pd.DataFrame, split: str, focus: str) -> Iterator[str]:
    """Of the focus class, and of the one that loses most, if its loss is clear."""
    held, there = (classes[classes.split == s].set_index("label") for s in ("validation", split))
    fallen = (held.recall - there.recall)[there.recall_high < held.recall].nlargest(1).index
    for label in dict.fromkeys([focus, *fallen]):
        if pd.notna((row := there.loc[label]).recall):
            few = f" in only {count(row.support, 'image')}" * pd.isna(row.recall_low)
            yield (
                f"its recall of {label} is {estimated(row, 'recall')}{few}, against "
                f"{number(held.recall[label])} in validation"
            )


def _on_other_images(analysis: Analysis, sources: Sequence[Source]) -> Iterator[str]:
    task = analysis.source.task
    scores, classes = (
        table[table.config_id == analysis.leader]
        for table in (analysis.tables["held_out"], analysis.tables["classes"])
    )
    for _, row in scores.iterrows():
        keys = [key for key in (analysis.metric, *task.metrics.headline[:2]) if pd.notna(row[key])]
        said = list(_recalls(classes, row.split, analysis.focus))
        # With one class, accuracy is its recall.
        for key in keys[:1] if row.covered or not said else ():
            over = f" over {row.covered} of {len(task.classes)} {task.plural}"
            is_partial = METRICS[key].by_class and row.covered < len(analysis.summary["covered"])
            said.insert(
                0, f"its {METRICS[key].title}{over * bool(is_partial)} is {estimated(row, key)}"
            )
        where = f"On the {split_name(row.split, sources)} ({count(row.images, 'image')})"
        yield f"{where}, {'; '.join(said) or 'its scores are undefined'}."


def how_to_extend(analysis: Analysis, sources: Sequence[Source]) -> Iterator[str]:
    study: dict[str, Any] = sources[0].study or {}
    for name in analysis.singles.config_id[:1] if study and not sources[1:] else ():
        if found := edges(study["sweep"], study["recipes"][name], study["recipes"].values()):
            ends = [
                f"{e.axis} {show(e.value)} ({'high' if e.is_highest else 'low'})" for e in found
            ]
            settings = [*(edge.override for edge in found), *larger_budget(study["sweep"])]
            has_blocks = isinstance(study["sweep"].written.get("training"), list)
            whole = "its block" if has_blocks else "the sweep"
            yield (
                f"The best recipe lies at the edge of {whole} in {listed(ends)}. To look beyond, "
                f"resume with {shlex.join(word for one in settings for word in ('--set', one))}"
            )


def answer(analysis: Analysis, sources: Sequence[Source]) -> Iterator[str]:
    summary, title, total = analysis.summary, METRICS[analysis.metric].title, len(analysis.ranked)
    if analysis.leader is None:
        yield f"No configuration is complete with a defined {title}, so there is no leader."
        if analysis.metric == "auc" and (analysis.board.status == "complete").any():
            pooled = analysis.source.task.metrics.curve
            yield f"AUC needs two classes within a fold. --metric {pooled} pools the folds."
        return
    best = analysis.ranked.iloc[0]
    ensembles = total - len(analysis.singles)
    which = (
        f"The best of {len(analysis.singles):,} complete configurations"
        + f" and {count(ensembles, 'ensemble')}" * bool(ensembles)
        if total > 1
        else "The one complete configuration"
    )
    first, second = analysis.source.task.metrics.headline[:2]
    also = first if analysis.metric == second else second
    ends = span(summary, "score")
    yield (
        f"{which} is {analysis.name(analysis.leader)}. Its {title} is "
        f"{number(summary['score'])}{f' (95% interval {ends})' if ends else ''}, "
        f"and its {METRICS[also].title} is "
        f"{number(best[also])}."
    )
    yield from _what_it_spans(analysis)
    adaptive = is_adaptive(sources)
    if summary["corrected"] is None:
        counted = " in the rarest class" * bool(METRICS[analysis.metric].by_class)
        yield (
            f"That {title} rests on under {FEWEST_PATIENTS} patients{counted}, or a few have most "
            "of the images. So it has no interval"
            + ", and the order of the configurations may be chance" * (total > 1)
            + "."
        )
    elif total > 1:
        yield correction(analysis, sources, f"the {title}")
    yield from _on_other_images(analysis, sources)
    yield from verdicts(analysis, sources)
    if summary["corrected"] is not None and total > 1:
        yield from _against_the_rest(analysis)
    yield from how_to_extend(analysis, sources)
    if adaptive:
        sealed = any(source.study and source.study["test_images"] for source in sources)
        where = "see the sealed test set" if sealed else "seal a test set with validation.test"
        yield (
            f"These same folds steered {listed(adaptive_methods(sources))}, and no correction "
            f"can undo that. For an unbiased figure, {where}."
        )
