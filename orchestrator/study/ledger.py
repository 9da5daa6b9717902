"""What a study has tried and found so far."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any

from orchestrator.data.folds import REFIT
from orchestrator.errors import InputError, bullets
from orchestrator.shelf import Shelf
from orchestrator.stats.decisions import Wishes
from orchestrator.storage import Location
from orchestrator.study.results import Result, averaged, from_parquet, stored_tie
from orchestrator.study.standings import Standings
from orchestrator.study.store import SCORED, Store
from orchestrator.study.ties import could_have_scored
from orchestrator.sweep.configuration import Configuration, id_of, lineage, with_later_keys
from orchestrator.sweep.schema import Search

STATES = ("complete", "dropped", "pending", "failed", "diverged")
JOURNALS = (
    *("configurations", "races", "halvings", "failures", "ensembles"),
    *("occlusions", "wishes", *SCORED),
)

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
        self.halvings: list[dict[str, Any]] = []
        self.drops_by: dict[str, dict[str, dict[str, Any]]] = {}  # rule, then configuration
        self.drops: dict[str, dict[str, Any]] = {}
        self.occlusions: dict[str, dict[str, Any]] = {}
        self.wishes: dict[str, Wishes] = {}  # of the last export that asked for a sensitivity
        self.pauses: dict[FitKey, dict[int, Result]] = {}  # by the epochs trained
        self.failures: dict[FitKey, dict[str, Any]] = {}
        self._trained: dict[FitKey, list[Result]] = defaultdict(list)
        self._lineages: dict[str, list[list[str]]] = {}
        self._shelf = Shelf()
        self._sealed_tie = store.sealed_tie
        self._journals = {name: store.journal(name) for name in JOURNALS}
        self.standings = Standings(self)
        self.refresh()

    def refresh(self) -> None:
        for batch in self._journals["configurations"].unread_json():
            self.settings |= {name: with_later_keys(one) for name, one in batch["settings"].items()}
            self.methods.add(batch["method"])
        for journal, records in (("races", self.rounds), ("halvings", self.halvings)):
            unread = self._journals[journal].unread_json()
            records.extend(record for record in unread if record["metric"] == self.metric)
        for failure in self._journals["failures"].unread_json():
            self.failures |= dict.fromkeys(map(tuple, failure["fits"]), failure)
        occlusions = sorted(self._journals["occlusions"].unread_json(), key=itemgetter("by_masks"))
        self.occlusions |= {record["config_id"]: record for record in occlusions}
        for record in sorted(self._journals["wishes"].unread_json(), key=itemgetter("time")):
            self.wishes[record["config_id"]] = Wishes(*(record[key] for key in Wishes._fields))
        self.read_results()
        for ensemble in self._journals["ensembles"].unread_json():
            if len(ensemble["members"]) == self.folds.count:  # or repeats have been added since
                self.ensembles[ensemble["id"]] = ensemble["members"]
        self._average()
        self._find_drops()
        self.weight_files = self.store.weights.files()

    def _find_drops(self) -> None:
        """Losing to a configuration that went on to diverge is no reason to stay out."""
        diverged = {
            result.config_id
            for result in self.all_trainings()
            if result.diverged and result.fold != REFIT
        }
        raced = {
            name: drop
            for record in self.rounds
            for name, drop in record["dropped"].items()
            if drop["leader"] not in diverged
        }
        halved: dict[str, dict[str, Any]] = {}
        for record in self.halvings:
            sound = [0, *accumulate(name not in diverged for name in record["ranking"])]
            halved |= {
                name: drop
                for name, drop in record["dropped"].items()
                if sound[drop["ahead"]] >= drop["quota"]
                and drop["best_of_its_kind"] not in diverged
            }
        self.drops_by, self.drops = {"halving": halved, "race": raced}, halved | raced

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
        if (tie or self._sealed_tie) not in (None, *self.store.ties):
            return None
        try:
            results = from_parquet(content, len(self.folds.classes), self._shelf)
        except ValueError:  # they have another number of classes
            return None
        fitting = (
            could_have_scored(r, self.folds, self.settings.get(r.config_id)) for r in results
        )
        return results if tie or all(fitting) else None

    def read_results(self, path: str | None = None) -> None:
        """The file at this path in the study, or all that are new."""
        foreign = list[str]()
        kind, _, name = (path or "").partition("/")
        for journal in [kind] if path else SCORED:
            for content in self._journals[journal].unread([name] if path else None):
                if (results := self._own_results(content)) is None:
                    foreign.append(self._journals[journal].file(content).uri)
                for result in results or ():
                    self._add(result, is_pause=journal == "pauses")
        if foreign:
            raise InputError(
                f"These results scored other images or folds than {self.store.root} now has. "
                "Restore the dataset.json and images.parquet that they were made with, or move "
                f"them out of the study to have them trained again.{bullets(foreign)}"
            )

    def _add(self, result: Result, *, is_pause: bool) -> None:
        key = result.config_id, result.fold
        if is_pause:
            self.pauses.setdefault(key, {})[len(result.history)] = result
        else:
            self._trained[key].append(result)
            self._trained[key].sort(key=lambda one: one.finished)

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
        self.read_results(self.store.add_results(results))

    def trainings(self, config_id: str, fold: int) -> list[Result]:
        """More than one where a fit was trained again for its weights."""
        return self._trained.get((config_id, fold), [])

    def result(self, config_id: str, fold: int) -> Result | None:
        """The first result stands, so that the ranking never shifts."""
        return next(iter(self.trainings(config_id, fold)), None)

    def epochs_paused(self, config_id: str, fold: int) -> int:
        return max(self.pauses.get((config_id, fold), [0]))

    def after_epochs(self, config_id: str, fold: int, epochs: int) -> Result | None:
        """The fit as it paused there, or its result if it had ended by then."""
        ended = self.result(config_id, fold)
        paused = self.pauses.get((config_id, fold), {}).get(epochs)
        return paused or (ended if ended and len(ended.history) <= epochs else None)

    def latest(self, config_id: str, fold: int) -> Result | None:
        return self.result(config_id, fold) or self.after_epochs(
            config_id, fold, self.epochs_paused(config_id, fold)
        )

    def with_weights(self, config_id: str, fold: int) -> Result | None:
        trainings = self.trainings(config_id, fold)
        return next((result for result in trainings if result.weights in self.weight_files), None)

    def results(self, config_id: str) -> list[Result]:
        found = (self.result(config_id, fold) for fold in range(self.folds.count))
        return [result for result in found if result]

    def all_trainings(self) -> Iterable[Result]:
        return (result for results in self._trained.values() for result in results)

    def is_out(self, config_id: str, search: Search) -> bool:
        """Without a rule that drops, even a configuration that has diverged trains every fold."""
        state = self.state(config_id) if search.rules else None
        by_a_rule = (config_id in self.drops_by[rule] for rule in search.rules)
        return state == "diverged" or (state == "dropped" and any(by_a_rule))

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
