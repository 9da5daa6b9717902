"""Stops weak configurations between epochs: where fits pause, and who goes on from each rung."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from orchestrator.search.ensembles import best_of_each_kind, kind_of, needed_for_variety
from orchestrator.search.rungs import RUNGS, Rung, expected_shares, ladder, places
from orchestrator.study.ledger import Ledger
from orchestrator.study.results import Result
from orchestrator.study.standings import merit
from orchestrator.sweep.configuration import Configuration


class Stop(NamedTuple):
    """A point in a configuration's training."""

    phase: Configuration  # itself, or the parent that trains those epochs
    epochs: int  # of that phase


class Halving:
    def __init__(self, ledger: Ledger, *, ensemble: bool) -> None:
        self.ledger, self.ensemble = ledger, ensemble
        self._courses: dict[str, list[Stop]] = {}

    def _course(self, one: Configuration) -> list[Stop]:
        """The end of each phase that can pause: not cheap ones, nor a fusion's members."""
        if one.id not in self._courses:
            before = self._course(one.parents[0]) if len(one.parents) == 1 else []
            own = Stop(one, self.ledger.folds.epochs(one.last, 0))
            self._courses[one.id] = [] if one.is_cheap or one.is_fresh_fusion else [*before, own]
        return self._courses[one.id]

    def length(self, one: Configuration) -> int:
        return sum(stop.epochs for stop in self._course(one))

    def rungs(self, contenders: Iterable[Configuration]) -> list[Rung]:
        every = ladder(set(map(self.length, contenders)), self.ledger.folds.count)
        return [rung for rung in every if rung in self._telling]

    @cached_property
    def _telling(self) -> list[Rung]:
        """A site of one class would favour the models that say that class whatever they see."""
        folds = self.ledger.folds
        sides = (folds.task.sides(folds.labels[folds.rows(fold)]) for fold in range(folds.count))
        contrasts = [bool(both.any(1).all(0).any()) for both in sides]
        return [rung for rung in RUNGS if any(contrasts[: rung.folds])]

    def stop(self, one: Configuration, rung: Rung) -> Stop | None:
        """Where the rung sees it, unless that is at its end."""
        left = rung.epochs(self.length(one))
        for end in self._course(one) if left < self.length(one) else ():
            if left <= end.epochs:
                return Stop(end.phase, left)
            left -= end.epochs
        return None

    def pauses(self, contenders: Sequence[Configuration]) -> dict[str, int]:
        """By configuration, the epoch at which its fit of the first fold must next be scored."""
        wanted = defaultdict(list)
        for rung in self._telling:
            for stop in filter(None, (self.stop(one, rung) for one in contenders)):
                if self.is_before(stop) and stop != self._course(stop.phase)[-1]:
                    wanted[stop.phase.id].append(stop.epochs)
        return {name: min(epochs) for name, epochs in wanted.items()}

    def is_before(self, stop: Stop) -> bool:
        """Whether training has yet to come this far."""
        key = stop.phase.id, 0
        return not self.ledger.result(*key) and self.ledger.epochs_paused(*key) < stop.epochs

    def _seen(self, one: Configuration, rung: Rung) -> list[Result]:
        """Fold by fold. Nothing, if it passed this point in a run without halving."""
        if stop := self.stop(one, rung):
            found = [self.ledger.after_epochs(stop.phase.id, 0, stop.epochs)]
        elif not rung.can_see(one):
            return []
        else:
            found = [self.ledger.result(one.id, fold) for fold in range(rung.folds)]
        sound = [result for result in found if result and not result.diverged]
        return sound if len(sound) == len(found) else []

    def judged(self, rung: Rung) -> set[str]:
        records = (one for one in self.ledger.halvings if one["rung"] == RUNGS.index(rung))
        return {name for record in records for name in record["judged"]}

    def judge(self, rung: Rung, rivals: Sequence[Configuration]) -> dict[str, Any] | None:
        """The record for those not yet judged here. Earlier arrivals count as their rivals."""
        ledger, settled = self.ledger, self.judged(rung)
        if all(one.id in settled or ledger.state(one.id) == "complete" for one in rivals):
            return None
        seen = {one.id: results for one in rivals if (results := self._seen(one, rung))}
        if not (new := {n for n in seen if n not in settled and ledger.state(n) != "complete"}):
            return None
        by_id, names = {one.id: one for one in rivals}, sorted(seen)
        scores, losses = (
            ledger.standings.measure([seen[name] for name in names], metric)[:, 0]
            for metric in (ledger.metric, "log_loss")
        )
        score = dict(zip(names, scores.tolist(), strict=True))
        place = dict(zip(names, places(scores, losses, ledger.metric).tolist(), strict=True))
        ranking, quota = sorted(names, key=place.__getitem__), rung.quota(len(names))
        sound = [by_id[name] for name in ranking if ledger.state(name) != "diverged"]
        spared = needed_for_variety(sound) if self.ensemble else ()
        best_of = best_of_each_kind(sound) if self.ensemble else {}
        common = {"rung": RUNGS.index(rung), "folds": rung.folds}
        evidence: dict[str, Any] = common | {"rivals": len(names), "quota": quota}
        for role, name in (("leader", ranking[0]), ("last", ranking[quota - 1])):
            evidence |= {role: name, f"{role}_score": score[name]}
        dropped = {
            name: evidence
            | {"score": score[name], "ahead": place[name], "length": self.length(by_id[name])}
            | {"epochs": rung.epochs(self.length(by_id[name]))}
            | {"best_of_its_kind": best_of.get(kind_of(by_id[name]))}
            for name in ranking
            if name in new and place[name] >= quota and name not in spared
        }
        about = {"metric": ledger.metric, "judged": sorted(new), "ranking": ranking}
        return common | about | {"dropped": dropped}

    def standing(self, name: str) -> tuple[int, float]:
        """Of a stopped configuration. Scores compare only within a rung."""
        drop = self.ledger.drops_by["halving"][name]
        return drop["rung"], merit(drop["score"], self.ledger.metric)

    def expected(self, alive: Sequence[Configuration]) -> dict[tuple[str, int], float]:
        """The share of each fit that is likely to be trained, counting what is done already."""
        folds, shares = self.ledger.folds.count, dict[tuple[str, int], float]()
        judged = {rung: self.judged(rung) for rung in self.rungs(alive)}
        cohorts = defaultdict(list)
        for one in alive:
            cohorts[tuple(rung for rung, names in judged.items() if one.id not in names)].append(
                one
            )
        for rungs, cohort in cohorts.items():
            spared = len(set(map(kind_of, cohort))) if self.ensemble else 0
            by_length = {
                length: expected_shares(len(cohort), rungs, length, folds, spared).tolist()
                for length in set(map(self.length, cohort))
            }
            for one in cohort:
                for phase in {one.id, *(stop.phase.id for stop in self._course(one))}:
                    for fold, share in enumerate(by_length[self.length(one)]):
                        shares[phase, fold] = min(1, shares.get((phase, fold), 0) + share)
        return shares
