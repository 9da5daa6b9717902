"""What a study has tried and found so far."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from orchestrator.errors import InputError, bullets
from orchestrator.storage import Location
from orchestrator.study.results import Result, averaged, from_parquet, stored_tie
from orchestrator.study.standings import Standings
from orchestrator.study.store import Store
from orchestrator.study.ties import could_have_scored
from orchestrator.sweep.configuration import Configuration, id_of, lineage, with_later_keys

STATES = ("complete", "dropped", "pending", "failed", "diverged")
JOURNALS = ("configurations", "races", "failures", "ensembles", "results")

FitKey = tuple[str, int]


class Ledger:
    def __init__(self, store: Store, metric: str) -> None:
        self.store = store
        self.metric = metric
        self.folds = store.folds
        self.settings: dict[str, dict[str, Any]] = {}  # every configuration, in order of arrival
        self.ensembles: dict[str, list[list[str]]] = {}  # the members for each fold
        self.methods: set[str] = set()
        self.rounds: list[dict[str, Any]] = []
        self.drops: dict[str, dict[str, Any]] = {}
        self.failures: dict[FitKey, dict[str, Any]] = {}
        self._trained: dict[FitKey, list[Result]] = defaultdict(list)
        self._lineages: dict[str, list[list[str]]] = {}
        self._sealed_tie = store.sealed_tie
        self._journals = {name: store.journal(name) for name in JOURNALS}
        self.standings = Standings(self)
        self.refresh()

    def refresh(self) -> None:
        for batch in self._journals["configurations"].unread_json():
            self.settings |= {name: with_later_keys(one) for name, one in batch["settings"].items()}
            self.methods.add(batch["method"])
        for decision in self._journals["races"].unread_json():
            if decision["metric"] == self.metric:
                self.rounds.append(decision)
        for failure in self._journals["failures"].unread_json():
            self.failures |= dict.fromkeys(map(tuple, failure["fits"]), failure)
        self.read_results()
        for ensemble in self._journals["ensembles"].unread_json():
            self.ensembles[ensemble["id"]] = ensemble["members"]
        self._average()
        # Losing to a configuration that went on to diverge is no reason to stay out.
        self.drops = {
            name: drop
            for decision in self.rounds
            for name, drop in decision["dropped"].items()
            if not any(result.diverged for result in self.results(drop["leader"]))
        }
        self.weight_files = self.store.weights.files()

    def _average(self) -> None:
        """An ensemble's results follow from its members', and so are not stored."""
        for name, by_fold in self.ensembles.items():
            for fold, members in enumerate(by_fold):
                results = [r for one in members if (r := self.result(one, fold)) and not r.diverged]
                if len(results) == len(members):
                    self._trained[name, fold] = [averaged(name, results)]

    @property
    def names(self) -> list[str]:
        """Every row of the leaderboard."""
        return [*self.settings, *self.ensembles]

    def members(self, name: str, fold: int | None = None) -> list[str]:
        """The configurations behind a row, in one fold or in any: itself, unless an ensemble."""
        by_fold = self.ensembles.get(name, [[name]] * self.folds.count)
        return sorted(set().union(*by_fold)) if fold is None else by_fold[fold]

    def lineage(self, config_id: str) -> list[list[str]]:
        """The ids behind a configuration, phase by phase, ending with its own."""
        if config_id not in self._lineages:
            phases = lineage(self.settings[config_id])
            self._lineages[config_id] = [list(map(id_of, phase)) for phase in phases]
        return self._lineages[config_id]

    def _own_results(self, content: bytes) -> list[Result] | None:
        """None if they scored other images or folds than the study now has."""
        tie = stored_tie(content)
        if (tie or self._sealed_tie) not in (None, self.store.tie):
            return None
        try:
            results = from_parquet(content, len(self.folds.classes))
        except ValueError:  # they have another number of classes
            return None
        fitting = (
            could_have_scored(r, self.folds, self.settings.get(r.config_id)) for r in results
        )
        return results if tie or all(fitting) else None

    def read_results(self, names: list[str] | None = None) -> list[Result]:
        journal, new, foreign = self._journals["results"], list[Result](), list[str]()
        for content in journal.unread(names):
            if (results := self._own_results(content)) is None:
                foreign.append(journal.file(content).uri)
            new += results or []
        if foreign:
            raise InputError(
                f"These results scored other images or folds than {self.store.root} now has. "
                "Restore the dataset.json and images.parquet that they were made with, or move "
                f"them out of the study to have them trained again.{bullets(foreign)}"
            )
        for result in new:
            trained = self._trained[result.config_id, result.fold]
            trained.append(result)
            trained.sort(key=lambda one: one.finished)
        return new

    def take_damaged(self) -> list[Location]:
        files = [file for journal in self._journals.values() for file in journal.damaged]
        for journal in self._journals.values():
            journal.damaged.clear()
        return files

    def record(self, journal: str, record: dict[str, Any]) -> None:
        self._journals[journal].add_json(record)
        self.refresh()

    def register(self, configurations: Iterable[Configuration], method: str) -> None:
        if new := {c.id: c.settings for c in configurations if c.id not in self.settings}:
            self.record("configurations", {"method": method, "settings": new})

    def commit(self, results: Sequence[Result]) -> None:
        self.read_results([self.store.add_results(results)])

    def trainings(self, config_id: str, fold: int) -> list[Result]:
        """More than one where a fit was trained again for its weights."""
        return self._trained.get((config_id, fold), [])

    def result(self, config_id: str, fold: int) -> Result | None:
        """The first result stands, so that the ranking never shifts."""
        return next(iter(self.trainings(config_id, fold)), None)

    def with_weights(self, config_id: str, fold: int) -> Result | None:
        trainings = self.trainings(config_id, fold)
        return next((result for result in trainings if result.weights in self.weight_files), None)

    def results(self, config_id: str) -> list[Result]:
        found = (self.result(config_id, fold) for fold in range(self.folds.count))
        return [result for result in found if result]

    def all_trainings(self) -> Iterable[Result]:
        return (result for results in self._trained.values() for result in results)

    def state(self, config_id: str) -> str:
        results = self.results(config_id)
        if any(result.diverged for result in results):
            return "diverged"
        if len(results) == self.folds.count:
            return "complete"
        if config_id in self.drops:
            return "dropped"
        missing = set(range(self.folds.count)) - {result.fold for result in results}
        return "failed" if any((config_id, f) in self.failures for f in missing) else "pending"
