"""Tells pictures that are unlike the training films, from statistics of them all together."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

SIDE = 16
MOST_FILMS = 20_000
# So many films for each direction kept that none is one film's own.
FILMS_FOR_A_DIRECTION, MOST_DIRECTIONS = 25, 24
RARE = 0.01  # the share of training films beyond the point from which each limit is set
ELSEWHERE = 2.0  # how much further off, and rougher, another hospital's films may be
FEWEST_LEVELS, CLEAR_LEAD = 4.0, 1.1


def _measures(sketches: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each picture's layout as a unit vector [n, SIDE, SIDE], its contrast, and its roughness."""
    pixels, step = sketches.astype(np.float32), sketches.shape[1] // SIDE
    small = pixels.reshape(-1, SIDE, step, SIDE, step).mean((2, 4))
    small -= small.mean((1, 2), keepdims=True)
    contrast = small.std((1, 2)) + 1e-6
    # The median passes over edges and letters, and finds grain that is everywhere.
    grain = np.abs(np.diff(np.diff(pixels, 2, axis=1), 2, axis=2)).reshape(len(pixels), -1)
    return small / (SIDE * contrast[:, None, None]), contrast, np.median(grain, axis=1) / contrast


@dataclass
class Familiar:
    mean: np.ndarray  # [SIDE²]
    directions: np.ndarray  # [directions, SIDE²], in which films vary most
    variances: np.ndarray  # along each, and then along any other
    least_likeness: float = 0
    most_distance: float = 0
    most_roughness: float = 0
    least_lead: float = 0

    @classmethod
    def of(cls, sketches: np.ndarray) -> Self:
        layouts, _, roughness = _measures(sketches[:: 1 + len(sketches) // MOST_FILMS])
        flat = layouts.reshape(len(layouts), -1)
        variances, directions = np.linalg.eigh(np.cov(flat.T))
        kept = SIDE**2 - min(MOST_DIRECTIONS, len(flat) // FILMS_FOR_A_DIRECTION)
        rest = max(variances[:kept].mean(), 1e-9)
        found = cls(flat.mean(0), directions.T[kept:], np.append(variances[kept:], rest).clip(rest))
        # A few films' extremes are less extreme than those of the next hundred.
        margin = 1 + 2 / np.sqrt(len(flat))
        found.least_likeness = 1 - margin * float(
            np.quantile(1 - found._likeness(layouts), 1 - RARE)
        )
        found.most_distance = (
            ELSEWHERE * margin * float(np.quantile(found._distance(layouts), 1 - RARE))
        )
        found.most_roughness = ELSEWHERE * margin * float(np.quantile(roughness, 1 - RARE))
        found.least_lead = min(CLEAR_LEAD, float(np.quantile(found._lead(layouts), RARE)) / margin)
        return found

    def _likeness(self, layouts: np.ndarray) -> np.ndarray:
        return layouts.reshape(len(layouts), -1) @ self.mean / (np.linalg.norm(self.mean) + 1e-9)

    def _distance(self, layouts: np.ndarray) -> np.ndarray:
        """Mahalanobis's, squared."""
        apart = layouts.reshape(len(layouts), -1) - self.mean
        along = (apart @ self.directions.T) ** 2
        return (along / self.variances[:-1]).sum(1) + (
            (apart**2).sum(1) - along.sum(1)
        ) / self.variances[-1]

    def _lead(self, layouts: np.ndarray) -> np.ndarray:
        """How many times further off it is at best, when inverted or turned."""
        others = [-layouts, *(np.rot90(layouts, turns, (1, 2)) for turns in (1, 2, 3))]
        nearest = np.min([self._distance(one) for one in others], axis=0)
        return nearest / (self._distance(layouts) + 1e-9)

    def unfamiliar(self, sketches: np.ndarray) -> np.ndarray:
        layouts, contrast, roughness = _measures(sketches)
        is_turned = self._lead(layouts) < self.least_lead
        is_odd = self._likeness(layouts) < self.least_likeness
        is_odd |= self._distance(layouts) > self.most_distance
        return is_turned | is_odd | (contrast < FEWEST_LEVELS) | (roughness > self.most_roughness)

    def to_json(self) -> dict[str, Any]:
        return {
            key: np.round(np.asarray(value, float), 8).tolist()
            for key, value in asdict(self).items()
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        found = cls(**{key: np.array(value) for key, value in stored.items()})  # type: ignore[arg-type]
        found.directions = found.directions.reshape(-1, SIDE**2)
        return found
