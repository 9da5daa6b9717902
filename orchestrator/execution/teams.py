"""Trains one fit on several devices, through Ray Train."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from orchestrator.scheduling.packing import Pack
from orchestrator.study.store import Store
from orchestrator.work.outcomes import Done, FitsEnded
from orchestrator.work.worker import StudyKey, claim_device, enter, set_up

# Ray Train would wait for ever on a cluster that has shrunk. Each attempt lasts a minute.
START_ATTEMPTS = 10


def _work(config: dict[str, Any]) -> None:
    import ray.train

    from orchestrator.training.lanes import Raised, side_by_side
    from orchestrator.training.team import Team
    from orchestrator.work.stack import stack_runs

    set_up()
    pack, context = config["pack"], ray.train.get_context()
    # Ray Train has made this worker's GPU the current one.
    device = claim_device(pack.threads, pack.resources["GPU"], streams=pack.thrift.streams)
    team = Team(context.get_world_rank(), context.get_world_size())
    (run,) = stack_runs(enter(config["study"]), pack, device, team)
    (end,) = side_by_side(device, [run.train], 1)
    if isinstance(end, Raised):
        raise end.error


@dataclass(eq=False)
class TrainInTeam:
    """The first worker commits the result. Ray Train's own storage holds nothing of ours."""

    study: StudyKey
    pack: Pack

    def __call__(self, store: Store) -> Iterator[FitsEnded]:
        import ray.train
        import ray.train.torch

        pack = self.pack
        each = {name: amount for name, amount in pack.resources.items() if amount}
        with tempfile.TemporaryDirectory() as scratch:
            trainer = ray.train.torch.TorchTrainer(
                _work,
                train_loop_config={"study": self.study, "pack": pack},
                scaling_config=ray.train.ScalingConfig(
                    num_workers=pack.workers, use_gpu="GPU" in each, resources_per_worker=each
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
        yield FitsEnded(pack.stacks[0].keys, Done())
