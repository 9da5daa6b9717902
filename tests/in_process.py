"""An engine that runs jobs in the tests' own process, one at a time, which saves starting Ray."""

from collections import deque
from contextlib import contextmanager
from functools import partial

import torch

from orchestrator.execution.engine import using
from orchestrator.scheduling.nodes import Cluster, Node
from orchestrator.work.outcomes import Done, Ending
from orchestrator.work.pack import TrainPack
from orchestrator.work.worker import perform

ONE_CORE = Cluster([Node(1, 0, 16e9)])


class Stacks(list):
    """The stacks that were trained, in order. `jobs` holds all that was handed over."""

    def __init__(self):
        super().__init__()
        self.jobs, self.engines = [], 0

    @property
    def packs(self):
        return [job.pack for job in self.jobs if isinstance(job, TrainPack)]


class InProcess:
    is_private, sharing_overhead = True, 0

    def __init__(self, study, log, check, *, ran, cluster):
        self.study, self.check, self.ran, self.cluster = study, check, ran, cluster
        self.queue = deque()
        self.threads = torch.get_num_threads()
        ran.engines += 1

    def outcomes(self, job):
        if isinstance(job, TrainPack):
            self.ran += job.pack.stacks
        yield from perform(self.study, job)

    def survey(self, wanted=()):
        return self.cluster

    def train(self, job, needs, workers, most=None):
        self.map([job], needs, 1)

    def map(self, jobs, needs, at_once):
        self.ran.jobs += jobs
        self.queue += [(job, self.outcomes(job)) for job in jobs]

    def on_every_node(self, job, *, gpus_only):
        nodes = [node for node in self.cluster.nodes if (node.gpus if gpus_only else node.cpus)]
        endings = {f"node {n}": [*self.outcomes(job)][-1] for n in range(len(nodes))}
        self.queue.append((job, iter([Done(endings)])))

    def collect(self):
        self.check()
        job, outcomes = self.queue[0]
        if isinstance(outcome := next(outcomes), Ending):
            self.queue.popleft()
        return [(job, outcome)]

    def close(self):
        torch.set_num_threads(self.threads)
        torch.set_flush_denormal(False)


@contextmanager
def without_ray(cluster=ONE_CORE, kind=InProcess):
    """All but placing and running is the product's own code."""
    with using(partial(kind, ran=(ran := Stacks()), cluster=cluster)):
        yield ran
