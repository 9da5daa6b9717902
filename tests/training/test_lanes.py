"""Lanes and replayed steps, on a stand-in for CUDA and, with `-m gpu`, on a real device."""

import errno
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch

import orchestrator
from orchestrator import InputError
from orchestrator.data.listing import list_images
from orchestrator.models import backbone
from orchestrator.models.heads import HeadStack
from orchestrator.run.loop import run_study
from orchestrator.scheduling.nodes import Cluster, Node
from orchestrator.scheduling.packing import Thrift
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from orchestrator.sweep.catalog import OPTIMIZERS
from orchestrator.sweep.load import load_sweep
from orchestrator.training import gpu, loop, optimizers, probe
from orchestrator.work import pack
from orchestrator.work.outcomes import WorkerSpoiled
from tests.in_process import ONE_CORE, InProcess, without_ray
from tests.stand_in import GIGABYTE, stand_in
from tests.support import Notices, tiny_sweep

ONE_GPU = Cluster([Node(16, 1, 1e11)])
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
ON_BOTH = pytest.mark.parametrize(
    "cuda", ["stand-in", pytest.param("real", marks=[pytest.mark.gpu, NO_GPU])], indirect=True
)


@pytest.fixture
def cuda(request, monkeypatch):
    monkeypatch.setattr(pack, "_verified", set())
    with nullcontext() if getattr(request, "param", None) == "real" else stand_in() as device:
        yield device


class Noted(InProcess):
    def outcomes(self, job):
        for outcome in super().outcomes(job):
            self.ran.outcomes.append(outcome)
            yield outcome


class Plainly(Noted):
    """One fit at a time, eagerly, on streamed data."""

    def train(self, job, *rest):
        if isinstance(job, pack.TrainPack):
            job.pack.thrift = Thrift(1, streams=True, replays=False)
        super().train(job, *rest)


class Trained:
    def __init__(self, sweep, folder, cluster=ONE_GPU, kind=Noted):
        loaded, self.notices = load_sweep(sweep), Notices()
        store, listing = Store.open_or_create(folder), list_images(loaded.data, loaded.base)
        with without_ray(cluster, kind) as self.ran:
            self.ran.outcomes = []
            self.given_up = run_study(store, loaded, listing, self.notices)
        self.results = {(r.config_id, r.fold): r for r in Ledger(store, "auc").all_trainings()}

    def gap(self, other):
        assert self.results and self.results.keys() == other.results.keys()
        pairs = ((result, other.results[key]) for key, result in self.results.items())
        return max(abs(one.validation - two.validation).max() for one, two in pairs)


def sweep_of(phantoms, folds=1, **training):
    """Batches of 12 leave a short last one."""
    settings = {"batch_size": 12, "schedule": "cosine", "augmentation": "light", "lr": 1e-3}
    return tiny_sweep(phantoms, **settings | training) | {"validation": {"folds": folds}}


DROPOUT = {"hidden": [8], "dropout": 0.3}
WIDE = {"pool": "flatten", "hidden": [16, 8], "batch_norm": True, "dropout": 0.3}
FINE_TUNING = {"backbone": "test_vit", "trainable": "all", "lr": 1e-5}
KINDS = {
    "every optimizer": FINE_TUNING | {"optimizer": list(OPTIMIZERS), "weight_decay": 0.01},
    "stacks": {"optimizer": list(OPTIMIZERS), "lr": [1e-3, 1e-4], "head": DROPOUT}
    | {"backbone": "test_vit", "folds": 2},
    "wide heads": {"head": WIDE, "optimizer": "sgd", "loss": "cross_entropy", "c": [1, 3]},
    "last stages in parts": {"trainable": "last_stage", "optimizer": "sgd", "micro_batch": 6}
    | {"head": DROPOUT, "c": [1, 3], "lr": 1e-4, "early_stopping": 1},
    "tones, smoothing and decay": FINE_TUNING
    | {"augmentation": {"gamma": 0.2, "rotate": 5}, "label_smoothing": 0.1, "loss": "focal"}
    | {"layer_decay": 0.8, "warmup": 1, "fraction": 0.8, "c": [1, 3]},
    "a fusion's later phase": {"backbone": "test_resnet+test_vit", "optimizer": "sgd", "lr": 1e-4}
    | {"then": [{"trainable": 2, "schedule": "bit_epochs", "c": [1, 3]}]},
}


@ON_BOTH
@pytest.mark.parametrize("kind", KINDS)
def test_replayed_fits_in_lanes_equal_plain_training(phantoms, tmp_path, cuda, kind):
    sweep = sweep_of(phantoms, **KINDS[kind])
    fast = Trained(sweep, tmp_path / "fast")
    assert {stack.kind for stack in fast.ran if stack.epochs} == pack._verified
    assert "eagerly" not in fast.notices.text
    assert fast.gap(Trained(sweep, tmp_path / "plain", kind=Plainly)) == 0
    assert fast.gap(Trained(sweep, tmp_path / "cpu", ONE_CORE)) < 1e-4
    assert not cuda or (cuda.replays > 5 and (cuda.most_lanes > 1 or kind == "wide heads"))


@ON_BOTH
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_replays_are_exact_in_16_bits(phantoms, tmp_path, cuda, monkeypatch, precision):
    if not cuda and precision == "bf16" and not torch.cuda.is_bf16_supported():
        pytest.skip("this GPU has no bf16")
    for module in (loop, backbone):
        monkeypatch.setattr(module, "resolve_precision", lambda wanted, device: precision)
    monkeypatch.setattr(backbone, "use_patches", id)  # which is for CPUs alone
    sweep = sweep_of(phantoms, backbone="test_vit", trainable=3, optimizer=["adam", "rmsprop"])
    fast = Trained(sweep, tmp_path / "fast")
    assert len(pack._verified) == 2
    assert fast.gap(Trained(sweep, tmp_path / "plain", kind=Plainly)) == 0


@ON_BOTH
def test_a_backbones_own_draws_belong_to_its_lane(phantoms, tmp_path, cuda, monkeypatch):
    real = HeadStack.forward

    def noisy(self, features, kept=None):
        return real(self, torch.nn.functional.dropout(features, 0.5, self.training), kept)

    sweep = sweep_of(phantoms, folds=3)
    quiet = Trained(sweep, tmp_path / "quiet")
    monkeypatch.setattr(HeadStack, "forward", noisy)
    pack._verified.clear()
    fast = Trained(sweep, tmp_path / "fast")
    assert pack._verified and fast.gap(quiet) > 1e-4
    assert fast.gap(Trained(sweep, tmp_path / "plain", kind=Plainly)) == 0


@ON_BOTH
def test_a_kill_and_a_resume_change_nothing(phantoms, tmp_path, cuda, monkeypatch):
    sweep = sweep_of(phantoms, **FINE_TUNING, optimizer=["sgd", "rmsprop"], epochs=3)
    whole, real, epochs = Trained(sweep, tmp_path / "whole"), loop.Training._review, []

    def killed(self, index, losses):
        epochs.append(index)
        if len(epochs) == 3:
            raise OSError(errno.ENOSPC, "full")
        return real(self, index, losses)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop.Training, "_review", killed)
    with pytest.raises(OSError, match="No space"):
        Trained(sweep, tmp_path / "killed")
    assert whole.gap(Trained(sweep, tmp_path / "killed")) == 0
    assert epochs.count(0) == 2  # neither began again


def bake_in_the_rate(monkeypatch):
    def set_rate(self, factor):
        self.options["lr"] = self.lr * factor

    monkeypatch.setattr(optimizers._Group, "set_rate", set_rate)


def read_back(monkeypatch):
    real = HeadStack.forward
    monkeypatch.setattr(
        HeadStack,
        "forward",
        lambda self, x, kept=None: real(self, x / (1 + x.detach().std().item()), kept),
    )


def read_back_unseen(monkeypatch):
    read_back(monkeypatch)
    monkeypatch.setattr(gpu.GpuLane, "reads_back", lambda self, step: step())


@pytest.mark.parametrize(
    ("cuda", "spoil", "reason"),
    [
        ("stand-in", bake_in_the_rate, "a replayed step differs"),
        ("stand-in", read_back, "reads a value back"),
        ("stand-in", read_back_unseen, "cannot be captured"),
        pytest.param("real", bake_in_the_rate, "step differs", marks=[pytest.mark.gpu, NO_GPU]),
        pytest.param("real", read_back, "reads a value back", marks=[pytest.mark.gpu, NO_GPU]),
    ],
    indirect=["cuda"],
)
def test_a_kind_that_cannot_be_replayed_trains_eagerly(
    phantoms, tmp_path, cuda, monkeypatch, spoil, reason
):
    spoil(monkeypatch)
    sweep = sweep_of(phantoms, folds=3, optimizer="sgd", schedule="constant")
    fast = Trained(sweep, tmp_path / "fast")
    assert fast.notices.text.count(reason) == 1 and "failed" not in fast.notices.text
    assert fast.gap(Trained(sweep, tmp_path / "plain", kind=Plainly)) == 0
    assert (WorkerSpoiled() in fast.ran.outcomes) == (spoil is read_back_unseen)


def test_the_stand_in_shows_a_rate_that_was_baked_in(phantoms, tmp_path, cuda, monkeypatch):
    sweep = sweep_of(phantoms, backbone="test_vit", optimizer="sgd", lr=1e-2)
    right = Trained(sweep, tmp_path / "right")  # which leaves this kind trusted
    bake_in_the_rate(monkeypatch)
    assert right.gap(Trained(sweep, tmp_path / "baked")) > 1e-3


def fail_in_a_step(monkeypatch, when):
    real = loop.Training._review

    def review(self, index, losses):
        when(self)
        return real(self, index, losses)

    monkeypatch.setattr(loop.Training, "_review", review)


@ON_BOTH
def test_one_that_diverges_or_raises_leaves_the_others_alone(phantoms, tmp_path, cuda, monkeypatch):
    sweep = sweep_of(phantoms, **FINE_TUNING, optimizer="sgd")
    alone = Trained(sweep, tmp_path / "alone")
    fail_in_a_step(monkeypatch, lambda training: training.phase.c == 2 and 1 / 0)
    sweep["training"] = [
        sweep["training"] | one for one in ({"c": 1e38, "lr": 1e30}, {"c": [1, 2]})
    ]
    mixed = Trained(sweep, tmp_path / "mixed")
    assert [cause.kind for cause in mixed.given_up] == ["ZeroDivisionError"]
    assert sorted(result.diverged for result in mixed.results.values()) == [False, True]
    assert [len(one.stacks) for one in mixed.ran.packs] == [3, 1, 1]
    mixed.results = {key: mixed.results[key] for key in alone.results}
    assert alone.gap(mixed) == 0


@pytest.mark.parametrize(("gigabytes", "lanes"), [(80, 5), (16, 2), (5.2, 1)])
def test_lanes_follow_from_what_the_first_fit_takes(phantoms, tmp_path, gigabytes, lanes):
    with stand_in(gigabytes * GIGABYTE, lane_bytes=5 * GIGABYTE) as cuda:
        Trained(sweep_of(phantoms, folds=5, epochs=3), tmp_path)
    assert cuda.most_lanes == lanes


SPELLINGS = [
    torch.OutOfMemoryError("Tried to allocate 2 GiB"),
    RuntimeError("CUDA error: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
]


@pytest.mark.parametrize("error", SPELLINGS, ids=["type", "driver", "cublas"])
def test_a_lack_of_memory_means_fewer_lanes(phantoms, tmp_path, cuda, monkeypatch, error):
    def allocate(training):
        if cuda.lanes > 2:
            raise error

    fail_in_a_step(monkeypatch, allocate)
    run = Trained(sweep_of(phantoms, folds=4, epochs=3), tmp_path)
    assert (len(run.results), run.given_up, run.ran.packs[-1].thrift) == (4, [], Thrift(2))
    assert run.notices.text.count("fewer lanes") == 1 and "failed" not in run.notices.text


def test_then_streamed_data_and_only_then_failure(phantoms, tmp_path, cuda, monkeypatch):
    def allocate(training):
        raise SPELLINGS[0]

    fail_in_a_step(monkeypatch, allocate)
    run = Trained(sweep_of(phantoms), tmp_path)
    assert [one.thrift for one in run.ran.packs[:3]] == [
        Thrift(),
        (1, True, True),
        (1, True, False),
    ]
    assert ["micro_batch" in cause.message for cause in run.given_up] == [True]


def test_a_fatal_error_replaces_the_worker_and_finds_its_cause(
    phantoms, tmp_path, cuda, monkeypatch
):
    def wreck(training):
        cuda.has_failed = training.split.fold == 1
        cuda.synchronize()

    fail_in_a_step(monkeypatch, wreck)
    run = Trained(sweep_of(phantoms, folds=3), tmp_path)
    assert sorted(fold for _, fold in run.results) == [0, 2]
    assert ["illegal memory" in cause.message for cause in run.given_up] == [True]
    assert run.ran.outcomes.count(WorkerSpoiled()) == 1 + 3


def test_a_fatal_error_between_turns_replaces_the_worker_too(phantoms, tmp_path, cuda, monkeypatch):
    failures, real = [True], gpu.Gpu.lanes_with_room

    def lanes_with_room(self):
        cuda.has_failed = bool(failures and failures.pop())
        return real(self)

    monkeypatch.setattr(gpu.Gpu, "lanes_with_room", lanes_with_room)
    run = Trained(sweep_of(phantoms, folds=3), tmp_path)
    assert (len(run.results), run.ran.outcomes.count(WorkerSpoiled())) == (3, 1)


def test_data_stays_on_the_device_within_its_share():
    array, asked = np.arange(4000, dtype=np.float32).reshape(1000, 4), []

    def rows(numbers):
        asked.append(len(numbers))
        return array[numbers]

    with stand_in(memory=1.5 * array.nbytes / gpu.DATA_SHARE):
        device = gpu.Gpu()
        kept, streamed = (device.keep(name, rows, 1000) for name in ("first", "second"))
    for reader, reads in ((kept, []), (streamed, [2, 1])):
        asked.clear()
        batches = [np.array([7, 3]), np.array([999])]
        assert torch.cat(list(reader(batches))).tolist() == array[[7, 3, 999]].tolist()
        assert asked == reads


def test_scoring_and_frozen_passes_use_batches_of_one_size(phantoms, tmp_path, cuda, monkeypatch):
    real, sizes = backbone.Backbone.forward, set()

    def forward(self, images):
        if not torch.is_grad_enabled() and self.precision == "auto":
            sizes.add(len(images))
        return real(self, images)

    monkeypatch.setattr(backbone.Backbone, "forward", forward)
    monkeypatch.setattr("orchestrator.training.feeds.inference_batch", lambda size, device: 10)
    settings = {"trainable": ["head", 1], "precision": "auto", "early_stopping": 1, "epochs": 1}
    Trained(sweep_of(phantoms, **settings), tmp_path)
    assert sizes == {10}


def test_times_do_not_depend_on_the_neighbours(phantoms, tmp_path, cuda, monkeypatch):
    """By a clock that counts steps, whichever lane takes them."""
    steps, real = [0], gpu.Replayed._time_alone

    def tick(function):
        steps[0] += 1
        function()

    monkeypatch.setattr("time.perf_counter", lambda: steps[0])
    monkeypatch.setattr(gpu.Replayed, "_time_alone", lambda self, f: real(self, partial(tick, f)))
    sweep = sweep_of(phantoms, folds=3, batch_size=8)
    shared, alone = Trained(sweep, tmp_path / "a"), Trained(sweep, tmp_path / "b", kind=Plainly)
    for key, result in shared.results.items():
        assert result.measured["train_seconds"] == alone.results[key].measured["train_seconds"] > 10


def test_every_gpu_has_work_and_every_cpu_decodes(phantoms, tmp_path, cuda):
    class Counting(Noted):
        def map(self, jobs, needs, at_once):
            self.ran.at_once = {type(jobs[-1]).__name__: at_once} | getattr(self.ran, "at_once", {})
            super().map(jobs, needs, at_once)

    sweep = sweep_of(phantoms, folds=5, trainable=1, c=[1, 2], epochs=1, batch_size=64)
    run = Trained(sweep, tmp_path, Cluster([Node(16, 2, 1e11)] * 2), Counting)
    assert sorted(len(one.stacks) for one in run.ran.packs) == [2, 2, 3, 3]
    assert run.ran.at_once["DecodeJob"] == 32


@pytest.fixture
def useless_gpu(monkeypatch):
    def launch(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "ones", launch)
        problem = probe.gpu_problem.__wrapped__()
    monkeypatch.setattr(probe, "gpu_problem", lambda: problem)


def test_one_machine_with_a_useless_gpu_says_so_and_uses_its_cores(phantoms, tmp_path, useless_gpu):
    run = Trained(sweep_of(phantoms, trainable=1, epochs=1), tmp_path, Cluster([Node(2, 1, 1e11)]))
    assert run.notices.text.count("no kernel image") == 1 and "all the CPU" in run.notices.text
    assert [one.resources for one in run.ran.packs] == [{"CPU": 2, "GPU": 0}]


def test_a_cluster_with_a_useless_gpu_stops_before_any_work(phantoms, tmp_path, useless_gpu):
    class Joined(Noted):
        is_private = False

    with pytest.raises(InputError, match=r"node 0: .*no kernel image.*Install the PyTorch build"):
        Trained(sweep_of(phantoms), tmp_path, Cluster([Node(4, 0, 1e11), Node(4, 1, 1e11)]), Joined)
    assert not (tmp_path / "cache/pixels").exists()


def test_prediction_says_when_it_cannot_use_the_gpu(useless_gpu, monkeypatch):
    monkeypatch.setattr(probe, "_has_a_gpu", lambda: True)
    assert not probe.best_device((notices := Notices()).notice).is_gpu
    assert "no kernel image" in notices.text


@ON_BOTH
def test_halving_own_parts_and_findings_in_lanes(cuda, findings, tmp_path):
    def loss(logits, targets, weights):
        return (weights * (logits.sigmoid() - targets) ** 2).sum(1)

    def dimmed(images, generator):
        return images * (1 - torch.rand(1, generator=generator) / 4)

    sweep = sweep_of(findings, trainable=2, lr=[1e-6, 1e-4, 1e-3], loss=loss, augmentation=dimmed)
    sweep["training"] |= {"batch_size": 48, "optimizer": "sgd"}
    sweep["training"] = [
        sweep["training"],
        sweep["training"] | {"optimizer": torch.optim.Adagrad, "lr": 1e-2},
    ]
    sweep["data"]["task"], sweep["search"] = "multilabel", {"halving": True}
    lanes, plain = (
        Trained(sweep, tmp_path / "lanes"),
        Trained(sweep, tmp_path / "plain", kind=Plainly),
    )
    assert len(lanes.results) == 2 and lanes.gap(plain) < 1e-6
    assert (
        lanes.notices.text.count("train eagerly") == 1
        and "optimizer of your own" in lanes.notices.text
    )


@ON_BOTH
def test_check_times_lanes(cuda, phantoms):
    with without_ray(ONE_GPU):
        seconds = orchestrator.check(
            sweep_of(phantoms, trainable=1, epochs=10**5), time=True
        ).seconds
    assert seconds["neither"].most > 60
