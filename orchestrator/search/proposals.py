"""Random and TPE proposals. Each is a function of its index and of the results before it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.schema import Search
from orchestrator.sweep.space import MAX_CONFIGURATIONS, Axis, Space

TPE_TRIES = 3
TRIES = 30


def _distribution(axis: Axis) -> BaseDistribution:
    if isinstance(axis.values, list):
        return CategoricalDistribution(range(len(axis.values)))
    kind = IntDistribution if axis.is_whole else FloatDistribution
    low, high = axis.examples
    return kind(low, high, log=axis.values.log)


class Proposer:
    def __init__(self, space: Space, search: Search) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.space, self.search = space, search
        self.choice = {"block": CategoricalDistribution(range(len(space.blocks)))}
        self.axes = [
            {f"{index}:{axis.name}": _distribution(axis) for axis in block.axes}
            for index, block in enumerate(space.blocks)
        ]

    def _trial(self, configuration: Configuration, merit: float | None) -> Any:
        """A trial without a merit is still running, and TPE keeps its distance from it."""
        located = self.space.locate(configuration)
        assert located is not None
        block, point = located
        states = optuna.trial.TrialState
        return optuna.trial.create_trial(
            state=states.RUNNING if merit is None else states.COMPLETE,
            value=merit,
            params={"block": block, **dict(zip(self.axes[block], point, strict=True))},
            distributions={**self.choice, **self.axes[block]},
        )

    def _draw(self, index: int, attempt: int, history: list[Any]) -> Configuration:
        seed = int(np.random.SeedSequence([self.search.seed, index, attempt]).generate_state(1)[0])
        sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
        informed = self.search.method == "tpe" and attempt < TPE_TRIES
        if informed:
            sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=8, multivariate=True, constant_liar=True
            )
        study = optuna.create_study(sampler=sampler, direction="maximize")
        study.add_trials(history if informed else [])
        trial = study.ask()
        block = trial.suggest_categorical("block", range(len(self.axes)))
        point = []
        for name, axis in self.axes[block].items():
            if isinstance(axis, CategoricalDistribution):
                point.append(trial.suggest_categorical(name, axis.choices))
            elif isinstance(axis, IntDistribution):
                point.append(trial.suggest_int(name, axis.low, axis.high, log=axis.log))
            else:
                assert isinstance(axis, FloatDistribution)
                point.append(trial.suggest_float(name, axis.low, axis.high, log=axis.log))
        return self.space.blocks[block].configuration(point)  # type: ignore[arg-type]

    def _fresh(self, taken: set[str], history: list[Any]) -> Configuration | None:
        for attempt in range(TRIES):
            if (drawn := self._draw(len(taken), attempt, history)).id not in taken:
                return drawn
        grid = self.space.grid if self.space.size <= MAX_CONFIGURATIONS else []
        return next((one for one in grid if one.id not in taken), None)

    def propose(
        self, tried: list[Configuration], merits: Mapping[str, float], number: int
    ) -> list[Configuration]:
        """Up to `number` new configurations; fewer once the space has run out."""
        history = []
        if tpe := self.search.method == "tpe":
            worst = min((merit for merit in merits.values() if math.isfinite(merit)), default=0.0)
            history = [self._trial(one, max(merits[one.id], worst - 1)) for one in tried]
        taken, proposed = {one.id for one in tried}, list[Configuration]()
        while len(proposed) < number and (fresh := self._fresh(taken, history)):
            taken.add(fresh.id)
            proposed.append(fresh)
            if tpe:
                history.append(self._trial(fresh, None))
        return proposed
