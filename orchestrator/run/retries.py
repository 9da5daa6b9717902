"""What a failure changes about the next attempt, and when there is none."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from orchestrator.errors import OrchestratorError
from orchestrator.scheduling.packing import Pack, Thrift
from orchestrator.storage import Location
from orchestrator.study.ledger import FitKey, Ledger
from orchestrator.study.store import Store
from orchestrator.text import count
from orchestrator.work.outcomes import Cause, Failed, OutOfGpuMemory, TrainsEagerly

ATTEMPTS = 3
EXCUSES = 5
NO_GPU_MEMORY = (
    "the GPU has too little memory for this fit, even alone. Set training.micro_batch to a part "
    "of batch_size, or lower image_size."
)


class Retries:
    def __init__(self, ledger: Ledger, notice: Callable[[str], None]) -> None:
        self.ledger, self.notice = ledger, notice
        self.setbacks: Counter[FitKey] = Counter()  # with others or alone
        self.crashes: Counter[FitKey] = Counter()
        self.given_up: dict[FitKey, Cause] = {}
        self.thrift: dict[str, Thrift] = defaultdict(Thrift)  # by shape
        self.eager: dict[str, str] = {}
        self._excused: Counter[FitKey] = Counter()
        self._lone_failures: dict[FitKey, float] = defaultdict(float)
        self._said: set[str] = set()

    def _say_once(self, sentence: str) -> None:
        if sentence not in self._said:
            self._said.add(sentence)
            self.notice(sentence)

    def give_up(self, fit: FitKey, cause: Cause) -> None:
        self.given_up[fit] = cause
        self.ledger.record("failures", cause._asdict() | {"fits": [fit]})

    def charge(self, fits: Sequence[FitKey], failed: Failed) -> None:
        """Fits that fail together are split. Only one that fails alone runs out of attempts."""
        self.notice(f"An attempt at {count(len(fits), 'fit')} failed: {failed.cause.message}")
        if not failed.blame:
            # A lost node is no fault of these fits, unless it keeps happening to them.
            self._excused.update(fits)
            if self._excused[fits[0]] <= EXCUSES:
                return
        self.setbacks.update(fits)
        self.crashes.update(fits if failed.needs_room else ())
        if len(fits) == 1:
            self._lone_failures[fits[0]] += failed.blame or 1
            if self._lone_failures[fits[0]] >= ATTEMPTS:
                self.give_up(fits[0], failed.cause)

    def save_memory(self, pack: Pack, fits: Sequence[FitKey], lack: OutOfGpuMemory) -> None:
        """Fewer lanes, then streamed data, then no graph. Only then is it the fits' failure."""
        first, tried = pack.stacks[0], pack.thrift
        now = self.thrift[first.configuration.shape]
        if lack.lanes > 1:
            now, how = now._replace(lanes=min(now.lanes, lack.lanes * 3 // 4)), "in fewer lanes"
        elif not tried.streams:
            now, how = Thrift(1, True, now.replays), "with its data streamed"
        elif tried.replays:
            now, how = Thrift(1, True, False), "without replaying its step"
        else:
            self.charge(fits, Failed(lack.cause._replace(message=NO_GPU_MEMORY), needs_room=True))
            return
        self.thrift[first.configuration.shape] = now
        self._say_once(f"The GPU ran out of memory, so {first.phase.backbone} goes on {how}.")

    def train_eagerly(self, pack: Pack, news: TrainsEagerly) -> None:
        self.eager[news.kind] = news.reason
        backbone = pack.stacks[0].phase.backbone
        self._say_once(f"Some fits of {backbone} train eagerly, which is slower: {news.reason}.")


class Repairs:
    """Takes damaged files out of use, so that the next plan makes them again."""

    def __init__(self, store: Store, notice: Callable[[str], None]) -> None:
        self.store, self.notice = store, notice
        self.history: list[Location] = []

    def set_aside(self, file: Location, since: int | None = None) -> None:
        """`since` is the length of `history` when the job that met the file was handed over."""
        if since is not None and file in self.history[since:]:  # many jobs can meet one bad file
            return
        self.history.append(file)
        if self.history.count(file) > ATTEMPTS:
            raise OrchestratorError(f"{file} is damaged each time it is written. Check the disk.")
        if file.exists():
            self.notice(f"{file} is damaged, and will be computed again.")
        self.store.set_aside(file)
