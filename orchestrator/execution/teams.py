"""Trains one fit on several devices, through Ray Train."""

import tempfile
from typing import Any

import ray.train
import ray.train.torch

from orchestrator.allocator import keep_freed_memory
from orchestrator.execution.privacy import restore_home
from orchestrator.scheduling.packing import Pack
from orchestrator.training.team import Team
from orchestrator.work.pack import PackRun
from orchestrator.work.worker import StudyKey, claim_device, open_store

# Ray Train would wait for ever on a cluster that has shrunk. Each attempt lasts a minute.
START_ATTEMPTS = 10


def _work(config: dict[str, Any]) -> None:
    restore_home()
    keep_freed_memory()
    pack, context = config["pack"], ray.train.get_context()
    device = claim_device(pack.threads, pack.resources["GPU"])
    if device.type == "cuda":
        device = ray.train.torch.get_device()
    team = Team(context.get_world_rank(), context.get_world_size())
    PackRun(open_store(*config["study"]), pack, device, team).run()


def train_together(study: StudyKey, pack: Pack) -> None:
    """The first worker commits the result. Ray Train's own storage holds nothing of ours."""
    gpus = pack.resources["GPU"]
    each = {name: amount for name, amount in pack.resources.items() if amount}
    with tempfile.TemporaryDirectory() as scratch:
        trainer = ray.train.torch.TorchTrainer(
            _work,
            train_loop_config={"study": study, "pack": pack},
            scaling_config=ray.train.ScalingConfig(
                num_workers=pack.workers, use_gpu=bool(gpus), resources_per_worker=each
            ),
            run_config=ray.train.RunConfig(
                storage_path=scratch,
                failure_config=ray.train.FailureConfig(controller_failure_limit=START_ATTEMPTS),
            ),
        )
        try:
            trainer.fit()
        except ray.train.TrainingFailedError as error:
            raise next(iter(getattr(error, "worker_failures", {}).values()), error) from None
