"""Gives configurations their weights, training them again if they were not kept."""

from collections.abc import Sequence

from orchestrator.data import earlier
from orchestrator.data.folds import REFIT
from orchestrator.data.listing import Listing, list_images
from orchestrator.errors import DamagedFileError, InputError, OrchestratorError, suggest
from orchestrator.progress import Observer
from orchestrator.run.loop import run_study
from orchestrator.search.planner import Fit
from orchestrator.study.arrays import read_tensors
from orchestrator.study.backbones import Backbones
from orchestrator.study.ledger import Ledger
from orchestrator.study.runs import clear_stop
from orchestrator.study.store import Store
from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.parts import parts_in
from orchestrator.sweep.schema import Sweep
from orchestrator.text import count


def choose(
    store: Store, named: Sequence[str], *, finalists: bool = False
) -> tuple[Ledger, list[str]]:
    """Those named, or else the leader; with `finalists`, also each backbone's best."""
    sweep = store.read_sweep()
    ledger = Ledger(store, sweep.search.metric)
    for name in named:
        if name not in ledger.names:
            raise InputError(
                f"The study has no configuration '{name}'. {suggest(name, ledger.names)}"
            )
        if (state := ledger.state(name)) != "complete":
            mend = (
                "Choose another."
                if state == "diverged"
                else "Run a sweep that includes it, with search.race and search.halving false."
            )
            raise InputError(f"Configuration {name} is {state}, not complete. {mend}")
    best = ledger.standings.finalists([*named, *sweep.report.configurations])
    if not (chosen := best if finalists else list(named) or best[:1]):
        raise InputError("No configuration of the study is complete. Resume it first.")
    return ledger, chosen


def _lacking(
    ledger: Ledger, chosen: Sequence[str], folds: Sequence[int], observer: Observer
) -> list[Fit]:
    store = ledger.store
    names = dict.fromkeys(name for row in chosen for name in ledger.members(row))
    configurations = [Configuration(ledger.settings[name]) for name in names]
    results = (ledger.with_weights(name, fold) for name in names for fold in folds)
    bases = {
        store.backbones / f.file for one in configurations for f in Backbones(store).of(one.last)
    }
    for file in bases | {store.weights / str(result.weights) for result in results if result}:
        try:
            read_tensors(file)
        except DamagedFileError:
            observer.notice(f"{file} is damaged, and will be computed again.")
            store.set_aside(file)
        except FileNotFoundError:
            pass
    ledger.refresh()
    fits = [Fit(one, fold) for one in configurations for fold in folds]
    has_bases = all(file.exists() for file in bases)
    return [fit for fit in fits if not (has_bases and ledger.with_weights(*fit.key))]


def _refuse_misread(store: Store, sweep: Sweep, observer: Observer) -> None:
    """Weights that learned from misread pixels must not meet rightly read ones."""
    if len(earlier.doubtful(images := store.read_dataset().images)):
        try:
            listing = list_images(sweep.data, sweep.base)
        except InputError as error:
            observer.notice(
                "Release 0.1.0 made this study, and decoded some files of over 8 bits wrongly. "
                f"Whether it learned from any cannot be checked: {error}"
            )
        else:
            earlier.refuse_misread(store.root, images, listing)


def give_weights(
    ledger: Ledger,
    chosen: Sequence[str],
    observer: Observer,
    *,
    trust_code: bool,
    refit: bool = False,
) -> None:
    store, sweep = ledger.store, ledger.store.read_sweep()
    backbones = [ledger.settings[one]["backbone"] for row in chosen for one in ledger.members(row)]
    store.code.admit(parts_in({"backbone": backbones}), trust=trust_code)
    _refuse_misread(store, sweep, observer)
    folds = [REFIT] if refit else range(ledger.folds.count)
    if lacking := _lacking(ledger, chosen, folds, observer):
        store.code.admit(
            parts_in([fit.configuration.settings for fit in lacking]), trust=trust_code
        )
        why = "on all the training images" if refit else "again, for weights that were not kept"
        names = {fit.configuration.id for fit in lacking}
        observer.notice(f"Training {count(len(names), 'configuration')} {why}.")
        clear_stop(store)
        run_study(store, sweep, None, observer, retrain=lacking)
        if lacking := _lacking(ledger, chosen, folds, observer):
            raise OrchestratorError(
                f"Training {lacking[0].configuration.id} again failed or diverged. See {store.log}."
            )


def store_gallery(store: Store, listing: Listing, observer: Observer, *, trust_code: bool) -> None:
    ledger = Ledger(store, store.read_sweep().search.metric)
    leader = next(iter(ledger.standings.ranked()), None)
    if leader and not (store.gallery.exists() and store.gallery.read_json()["config_id"] == leader):
        from orchestrator.inference.gallery import make_gallery

        give_weights(ledger, [leader], observer, trust_code=trust_code)
        store.gallery.write_json(make_gallery(ledger, leader, listing))
