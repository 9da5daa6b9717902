"""TensorBoard's event files, in a folder of the study for each configuration."""

import io
import itertools
import re
import time
from operator import attrgetter

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from orchestrator.study.store import Store
from orchestrator.watching.records import Record


class Tracker:
    """Each addition is a new file, which appears whole, in object storage too."""

    def __init__(self, store: Store) -> None:
        self.root = store.tensorboard
        self._files: dict[str, list[str]] = {}
        for name in self.root.files():
            if "/events.out.tfevents." in name:
                self._files.setdefault(name.partition("/")[0].rpartition("_")[2], []).append(name)
        self._last_steps: dict[str, dict[str, int]] = {}

    def _stored(self, config_id: str) -> dict[str, int]:
        paths = (str((self.root / name).local_path()) for name in self._files.get(config_id, ()))
        events = (event for path in paths for event in LegacyEventFileLoader(path).Load())
        return {value.tag: event.step for event in events for value in event.summary.value}

    def add(self, record: Record) -> None:
        if record.config_id not in self._last_steps:
            self._last_steps[record.config_id] = self._stored(record.config_id)
        last_steps, now = self._last_steps[record.config_id], time.time()
        if not (points := sorted(record.after(last_steps), key=attrgetter("step"))):
            return
        files = self._files.setdefault(record.config_id, [])
        events = [Event(wall_time=now, file_version="brain.Event:2")]
        if not files and record.settings:
            events.append(Event(wall_time=now, summary=hparams_pb(record.settings)))
        for step, some in itertools.groupby(points, attrgetter("step")):
            values = [{"tag": point.tag, "simple_value": point.value} for point in some]
            events.append(Event(wall_time=now, step=step, summary={"value": values}))
        writer = RecordWriter(content := io.BytesIO())
        for event in events:
            writer.write(event.SerializeToString())
        # A name changes as the sweep gains axes, and its folder must not.
        title = re.sub(r"[^\w.-]+", "_", record.name, flags=re.ASCII)[:200]
        folder = files[0].partition("/")[0] if files else f"{title}_{record.config_id}"
        number = max((int(name.rpartition(".")[2]) for name in files), default=0) + 1
        (self.root / (name := f"{folder}/events.out.tfevents.{number:08}")).write(
            content.getvalue()
        )
        files.append(name)
        last_steps |= {point.tag: point.step for point in points}
