"""Where configurations stopped, and why."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from orchestrator.search.rungs import RUNGS
from orchestrator.study.ledger import Ledger
from orchestrator.study.status import axes, describe_row
from orchestrator.text import count

PROBLEMS = ["config_id", "status", "fold", "against", "reason", "detail"]
PARTS = {9: "a ninth of the epochs", 3: "a third of the epochs", 1: "all epochs"}


def _why_dropped(drop: dict[str, Any], folds: int, named: Callable[[str], str]) -> str:
    leader = f"{drop['leader_score']:.3f} for {named(drop['leader'])}"
    far = f"{drop['folds']} of {count(folds, 'fold')}"
    if "rung" not in drop:
        return (
            f"After {far} it scored {drop['score']:.3f} against {leader}, which was ahead in "
            f"{drop['share']:.1%} of resamples."
        )
    if drop["epochs"] < drop["length"]:
        far = f"{drop['epochs']} of {drop['length']} epochs on one fold"
    return (
        f"After {far} it scored {drop['score']:.3f}, in place {drop['ahead'] + 1} of "
        f"{drop['rivals']}, against {drop['last_score']:.3f} for {named(drop['last'])}, the last "
        f"of the {drop['quota']} best. The lead was {leader}."
    )


def _problems(ledger: Ledger) -> Iterator[dict[str, Any]]:
    varied = axes(ledger)

    def named(name: str) -> str:
        return f"“{describe_row(ledger, name, varied)}”"

    def furthest_first(name: str) -> tuple[int, ...]:
        drop = ledger.drops.get(name, {})
        return -drop.get("folds", 0), -drop.get("rung", len(RUNGS)), drop.get("ahead", 0)

    for name in sorted(ledger.settings, key=furthest_first):
        row = {"config_id": name, "status": (state := ledger.state(name))}
        if state == "dropped":
            reason = _why_dropped(drop := ledger.drops[name], ledger.folds.count, named)
            yield row | {"against": drop.get("last", drop["leader"]), "reason": reason}
        for fold in range(ledger.folds.count) if state in ("diverged", "failed") else ():
            result, failure = ledger.result(name, fold), ledger.failures.get((name, fold))
            if result and result.diverged:
                reason = "Its outputs stopped being finite. Lower the learning rate."
                yield row | {"fold": fold, "reason": reason}
            elif failure and not result:
                reason = f"It kept failing ({failure['kind']}). Resuming tries it again."
                yield row | {"fold": fold, "reason": reason, "detail": failure["traceback"]}


def problem_table(ledger: Ledger) -> pd.DataFrame:
    """`reason` is safe to show. `detail` may hold paths."""
    rows = (dict.fromkeys(PROBLEMS) | row for row in _problems(ledger))
    return pd.DataFrame(rows, columns=PROBLEMS).astype({"fold": "Int64"})


def rung_table(ledger: Ledger) -> pd.DataFrame:
    """Nothing, once all that halving dropped has been completed."""
    drops = ledger.drops_by["halving"]
    stopped = Counter(drops[name]["rung"] for name in drops if ledger.state(name) == "dropped")
    judged = Counter(record["rung"] for record in ledger.halvings for _ in record["judged"])
    rows = (
        (index + 1, f"{PARTS[rung.divisor]} on {count(rung.folds, 'fold')}", n, n - stopped[index])
        for index, rung in enumerate(RUNGS)
        if stopped and (n := judged[index])
    )
    return pd.DataFrame(rows, columns=["rung", "trained", "configurations", "went_on"])
