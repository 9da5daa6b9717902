"""A stack's training state on the disk, and the furthest one that it can go on from."""

from contextlib import suppress

from orchestrator.models.classifier import State
from orchestrator.scheduling.packing import Stack
from orchestrator.study.arrays import read_header, read_tensors, write_tensors
from orchestrator.study.store import Store
from orchestrator.text import short_hash
from orchestrator.training import TRAINING_VERSION


class Checkpoint:
    def __init__(self, store: Store, stack: Stack) -> None:
        self.folder, self.room = store.checkpoints, stack.room
        courses = [fit.configuration.course for fit in stack.fits]
        # Fits that differ only in their number of epochs share this start of the name.
        self.course = short_hash([TRAINING_VERSION, courses, stack.fold])
        self.file = self.folder / f"{self.course}-{len(stack.epochs)}.safetensors"

    def save(self, state: State, *, durable: bool = True) -> None:
        write_tensors(self.file, state, durable=durable, epochs=str(int(state["clock"][0])))

    def keep(self, state: State) -> bool:
        """Saves a state that will wait, if the budget could hold it. Losing it costs only time."""
        if has_room := sum(array.nbytes for array in state.values()) <= self.room:
            self.save(state, durable=False)
        return has_room

    def furthest(self, most_epochs: int) -> State | None:
        files = [self.folder / name for name in self.folder.files() if name.startswith(self.course)]
        with suppress(FileNotFoundError):  # it has just been pruned
            done = {int(read_header(file).notes["epochs"]): file for file in files}
            if usable := [epochs for epochs in done if epochs <= most_epochs]:
                state = read_tensors(done[max(usable)])
                return state if state["clock"][0] <= most_epochs else None  # it may have gone on
        return None
