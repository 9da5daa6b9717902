"""Users' own backbones, losses, optimizers and augmentations."""

import functools
import json
import shutil
import sys

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.nn import functional

import orchestrator
from orchestrator import InputError
from orchestrator.models import repositories
from orchestrator.sweep import parts
from orchestrator.sweep.load import load_sweep
from orchestrator.work.shard_jobs import ViewJob
from tests.support import (
    Notices,
    assert_same_predictions,
    command,
    probabilities,
    tiny_sweep,
    trained,
    write_sweep,
)

SOURCE = """\
import os, pathlib
import torch
from torch import nn

if mark := os.environ.get("PARTS_RAN"):
    pathlib.Path(mark).touch()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 5, 4), nn.BatchNorm2d(4), nn.ReLU())
        self.mix = nn.Linear(4 * 7 * 7, 6)

    def forward(self, x):
        return self.mix(self.body(x).view(len(x), -1))


def entropy(logits, targets, weights):
    return -(weights * targets * logits.log_softmax(1)).sum(1)


def fickle(logits, targets, weights):
    losses = entropy(logits + torch.randn_like(logits), targets, weights)
    return losses if losses.mean() > 1 else 2 * losses


def adam(parameters, lr):
    return torch.optim.Adam(parameters, lr, eps=1e-7)


def noise(images, generator):
    return images + 0.1 * torch.rand(images.shape, generator=generator) + 0.1 * torch.rand(1)
"""


@pytest.fixture
def own(tmp_path):
    (file := tmp_path / "parts.py").write_text(SOURCE)
    return lambda name: f"{file}:{name}"


def by(report, key):
    board = report.leaderboard.sort_values([key, "c", "lr"])
    return [probabilities(report, name).droplevel(0) for name in board.config_id]


@pytest.mark.parametrize(
    ("trainable", "extra"),
    [("head", {}), ("all", {"layer_decay": 0.7, "warmup": 1, "weight_decay": 0.01})],
)
def test_own_cross_entropy_and_adam_reproduce_the_built_in_ones(
    phantoms, tmp_path, here, own, trainable, extra
):
    losses, optimizers = ["cross_entropy", own("entropy")], ["adam", own("adam")]
    sweep = tiny_sweep(
        phantoms,
        loss=losses,
        optimizer=optimizers,
        c=3,
        trainable=trainable,
        lr=1e-4,
        schedule="cosine",
        **extra,
    )
    first, *others = by(
        orchestrator.run(sweep | {"validation": {"folds": 1}}, tmp_path / "study"), "loss"
    )
    assert len(others) == 3
    for other in others:
        assert_same_predictions(first, other)


@pytest.mark.parametrize("name", ["entropy", "fickle"])
def test_a_loss_in_a_stack_gives_what_it_gives_alone(phantoms, tmp_path, here, own, name):
    sweep = tiny_sweep(phantoms, loss=own(name), c=[1, 2, 5], augmentation=own("noise"))
    stacked = orchestrator.run(sweep, tmp_path / "stacked")
    assert [(len(stack.fits), bool(stack.views)) for stack in here] == [(3, True)] * 3
    alone = orchestrator.run(
        sweep, tmp_path / "alone", overrides=["training.c=2", "resources.cache_gb=0"]
    )
    assert not here[-1].views
    assert_same_predictions(by(stacked, "c")[1], by(alone, "c")[0])


def test_an_own_optimizer_goes_on_from_a_checkpoint(phantoms, tmp_path, here, own):
    sweep = tiny_sweep(phantoms, optimizer=own("adam"), epochs=1) | {"validation": {"folds": 1}}
    orchestrator.run(sweep, tmp_path / "study")
    assert list(tmp_path.glob("study/checkpoints/*"))
    longer, direct = (
        orchestrator.run(sweep, tmp_path / out, overrides=["training.epochs=3"])
        for out in ("study", "direct")
    )
    assert_same_predictions(
        probabilities(longer, direct.summary["leader"]), probabilities(direct), 0
    )


def test_a_frozen_backbone_runs_once_and_an_edit_trains_new_fits(phantoms, tmp_path, here, own):
    sweep = tiny_sweep(phantoms, backbone=[own("Net"), "test_resnet"], lr=[1e-2, 1e-3])
    report = orchestrator.run(sweep, study := tmp_path / "study")
    jobs = [job for job in here.jobs if isinstance(job, ViewJob)]
    assert len(jobs) == len({(job.view.backbone.name, job.shard) for job in jobs}) == 2 * 3
    assert report.leaderboard.backbone.str.fullmatch(r"parts\.py:Net@\w{6}").sum() == 2
    assert str(tmp_path) not in (study / "report/index.html").read_text()
    here.clear()
    (tmp_path / "parts.py").write_text(SOURCE.replace("ReLU", "Tanh"))
    orchestrator.resume(study, observer=(notices := Notices()))
    assert not here and "parts.py has changed" in notices.text
    assert len(orchestrator.run(sweep, study).leaderboard) == 6 and len(trained(here)) == 2 * 3


@pytest.mark.parametrize(
    ("key", "body", "words"),
    [
        (
            "loss",
            "return entropy(*given).mean()",
            r"parts\.py, line 35, in bad: .* \[5\], and not \[\]",
        ),
        ("loss", "return 1 / 0", r"parts\.py, line 36, in bad: ZeroDivisionError"),
        ("backbone", "return Net().mix", r"line 35, in bad: RuntimeError"),
        ("backbone", "return nn.Flatten(2)", r"line 35, .* not \[2, 3, 1024\]"),
        ("optimizer", "return 3", "line 35, .* torch.optim.Optimizer"),
        ("augmentation", "return given[0][0]", r"line 35, .* not \[1, 32, 32\]"),
        ("loss", "return (", r"parts\.py, line 36, in bad: SyntaxError"),
    ],
)
def test_check_names_the_users_file_and_line(phantoms, tmp_path, own, key, body, words):
    (tmp_path / "parts.py").write_text(f"{SOURCE}\ndef bad(*given):\n    {body}\n")
    with pytest.raises(InputError, match=words):
        orchestrator.check(tiny_sweep(phantoms, **{key: own("bad")}))


@pytest.mark.slow
def test_stored_code_runs_only_when_it_is_trusted(phantoms, tmp_path, own):
    """On Ray, whose workers have only the study's copy."""
    sweep = tiny_sweep(phantoms, backbone="parts.py:Net", loss="parts.py:entropy", trainable="all")
    done = command("run", write_sweep(tmp_path, sweep), "--out", study := tmp_path / "study")
    assert done.returncode == 0, done.stderr
    (tmp_path / "parts.py").unlink()
    orchestrator.export(study, model := tmp_path / "model", calibrate=False)
    mine = orchestrator.predict(model, phantoms)
    stranger = {
        "XDG_STATE_HOME": str(tmp_path / "state"),
        "PARTS_RAN": str(ran := tmp_path / "ran"),
    }
    predict = "predict", model, phantoms, "--out", tmp_path / "out.csv"
    for arguments in (("resume", study), ("export", study, "--out", tmp_path / "again"), predict):
        done = command(*arguments, env=stranger)
        assert done.returncode == 2 and "--trust-code" in done.stderr
    assert command("report", study, env=stranger).returncode == 0 and not ran.exists()
    assert command(*predict, "--trust-code", env=stranger).returncode == 0 and ran.exists()
    assert_same_predictions(
        pd.read_csv(tmp_path / "out.csv").filter(like="p_").astype("f4"), mine.filter(like="p_")
    )
    assert command("export", study, "--out", tmp_path / "again", env=stranger).returncode == 0

    next(model.glob("code/*.py")).write_text("raise SystemExit('other code')")
    assert "is damaged" in command(*predict, "--trust-code").stderr
    record = json.loads((study / "sweep.json").read_text())
    record["sweep"]["training"]["loss"] = "parts.py:entropy"
    (study / "sweep.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="not pinned"):
        orchestrator.resume(study)


SCALE = 2.0


def scaled(losses):
    return SCALE * losses


def test_a_function_is_pinned_with_all_that_it_uses(phantoms, monkeypatch):
    def loss(logits, targets, weights, power=1):
        return scaled(functional.cross_entropy(logits, targets, reduction="none")) ** power

    def reference(function):
        return load_sweep(tiny_sweep(phantoms, loss=function)).known_configurations[0].last.loss

    logits = torch.randn(4, 3)
    given = logits, logits.softmax(1), None
    squared = functools.partial(loss, power=2)
    for function in (loss, squared, lambda *given: -loss(*given)):
        assert torch.equal(parts.load(reference(function))(*given), function(*given))
    before = reference(loss)
    assert before == reference(loss) != reference(squared)
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 3.0)
    assert reference(loss) != before
    assert (
        parts.load(reference(torch.optim.SGD))
        is parts.load(reference("torch.optim:SGD"))
        is torch.optim.SGD
    )
    with pytest.raises(InputError, match="'logits' is a Tensor"):
        reference(lambda *given: logits)


def test_a_module_is_pinned_by_the_file_that_defines_the_part(phantoms, tmp_path, monkeypatch):
    (package := tmp_path / "lab_parts").mkdir()
    (package / "__init__.py").write_text("from lab_parts.inner import entropy")
    (package / "inner.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    sweep = tiny_sweep(phantoms, loss="lab_parts:entropy")
    before = load_sweep(sweep).known_configurations[0]
    (package / "inner.py").write_text(SOURCE.replace("return -(", "return 0 * ("))
    after = load_sweep(sweep).known_configurations[0]
    assert before.id != after.id and after.last.loss.startswith("lab_parts.inner:entropy@")
    assert not parts.load(after.last.loss)(*torch.ones(3, 2, 2)).any()


@pytest.mark.parametrize("kind", ["local-dir", "hf-hub"])
def test_a_backbone_from_a_repository(phantoms, tmp_path, here, monkeypatch, kind):
    (folder := tmp_path / "0123abcd").mkdir()
    net = timm.create_model("test_resnet", zero_init_last=False)
    save_file(net.state_dict(), folder / "model.safetensors")
    config = {
        "architecture": "test_resnet",
        "pretrained_cfg": {k: net.pretrained_cfg[k] for k in ("mean", "std")},
    }
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(repositories, "_download", lambda *_: folder)
    name = f"local-dir:{folder}" if kind == "local-dir" else "hf-hub:lab/chest"
    sweep = tiny_sweep(phantoms, backbone=name, pretrained=True) | {
        "validation": {"folds": 2, "test": 0.2}
    }
    report = orchestrator.run(sweep, study := tmp_path / "study")
    plain = {
        "training.backbone": "test_resnet",
        "training.pretrained": str(folder / "model.safetensors"),
    }
    assert_same_predictions(
        *(
            by(one, "c")[0]
            for one in (report, orchestrator.run(sweep, tmp_path / "plain", overrides=plain))
        )
    )
    page = (study / "report/index.html").read_text()
    assert str(tmp_path) not in page and ("revision 0123abcd" in page) == (kind == "hf-hub")
    if kind == "local-dir":
        (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": {}}))
        with pytest.raises(InputError, match="has changed"):
            orchestrator.resume(study)
    shutil.rmtree(folder)
    orchestrator.export(study, tmp_path / "model", calibrate=False)
    assert str(tmp_path) not in (tmp_path / "model/model.json").read_text()
    sealed = probabilities(report, split="test").droplevel(0)
    found = orchestrator.predict(tmp_path / "model", phantoms).set_index("image").filter(like="p_")
    assert_same_predictions(found.loc[sealed.index], sealed)


def test_a_dataframe_is_a_manifest(own_phantoms, tmp_path, here, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = sorted(file.relative_to(tmp_path) for file in own_phantoms.glob("*/*.png"))
    table = pd.DataFrame({"path": files, "label": [file.parent.name for file in files]})
    table["patient"] = [f"P{file.name[7:12]}" for file in files]
    inside, outside = (table[(table.patient < "P00048") == side] for side in (True, False))
    sweep = tiny_sweep("") | {"data": {}}
    assert orchestrator.check(sweep | {"data": {"path": inside}}).audit["patients"] == 48
    orchestrator.run(sweep, "study", data=inside.set_index("patient"))
    scores = orchestrator.evaluate("study", outside).table("held_out")
    assert (scores.split.item(), scores.images.item()) == ("external", len(outside))
    monkeypatch.chdir(own_phantoms)
    shutil.rmtree(tmp_path / "study/cache")
    assert len(orchestrator.resume(tmp_path / "study", overrides=["training.c=2"]).leaderboard) == 2


@pytest.mark.slow
def test_in_a_notebook_a_run_shows_progress_and_a_report_shows_itself(phantoms, tmp_path):
    cells = [
        "import torch, orchestrator\nclass Net(torch.nn.Conv2d):\n    def __init__(self):\n"
        "        super().__init__(3, WIDTH, 5, 4)\nWIDTH = 4",
        f"sweep = {tiny_sweep(phantoms)!r}\nsweep['training']['backbone'] = Net\n"
        f"orchestrator.run(sweep, {str(tmp_path / 'study')!r})",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook, timeout=300).execute()
    shown = {
        out.output_type: out.data["text/html"] for out in notebook.cells[1].outputs if "data" in out
    }
    assert "<progress" in shown["display_data"]
    assert (
        shown["execute_result"].startswith("<iframe")
        and "function.py:Net" in shown["execute_result"]
    )


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("training.crop=1", "'crop'. Choose from: backbone"),
        ("training.seed=1", "belongs under validation or search"),
        ("training.dropout=0.1", "belongs under training.head"),
        ("training.epoch=1", "Did you mean 'epochs'"),
        ("training.then=[{rotate: 1}]", "belongs under training.augmentation"),
    ],
)
def test_a_key_is_suggested_only_when_it_is_close(override, words):
    with pytest.raises(InputError, match=words):
        load_sweep({}, "xrays", [override])


class Settings:
    scale = 2


def test_a_function_keeps_the_values_that_it_was_made_with(monkeypatch):
    monkeypatch.setattr(Settings, "scale", 10)
    made = [lambda x, k=k, f=scaled: f(x * k * Settings.scale) for k in np.arange(3)]
    assert [parts.load(parts.pin_function(one))(1) for one in made] == [0, 20, 40]


def test_ordinary_code_gives_the_right_result(phantoms, tmp_path, here):
    (file := tmp_path / "odd+parts.py").write_text("""
import torch

def sgd(parameters, lr):
    class Assigning(torch.optim.SGD):
        def step(self):
            for p in self.param_groups[0]["params"]:
                p.data = p.data - lr * p.grad
    return Assigning(parameters, lr)

def entropy(logits, targets, weights):
    return -(weights * targets * logits.log_softmax(1)).sum(1)
""")

    class Projecting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.outside_its_state = torch.randn(4, 3, 8, 8)

        @torch.no_grad()
        def forward(self, x):
            return functional.conv2d(x, self.outside_its_state, stride=8).tanh()

    axes = {"optimizer": ["sgd", f"{file}:sgd"], "loss": ["cross_entropy", f"{file}:entropy"]}
    sweep = tiny_sweep(phantoms, backbone=Projecting, **axes, momentum=0, c=5, label_smoothing=0.2)
    sweep["validation"] = {"folds": 1, "test": 0.2}
    report = orchestrator.run(
        sweep, study := tmp_path / "study", overrides=["training.lr=0.1"], images=True
    )
    first, *others = by(report, "loss")
    for other in others:
        assert_same_predictions(first, other)
    sealed = probabilities(
        report, orchestrator.export(study, tmp_path / "model", calibrate=False), "test"
    ).droplevel(0)
    found = orchestrator.predict(tmp_path / "model", phantoms).set_index("image").filter(like="p_")
    assert_same_predictions(found.loc[sealed.index], sealed)


def test_a_study_cannot_pass_its_code_off_as_the_users(study, tmp_path, here, monkeypatch):
    source = SOURCE.encode() + b"# never named"
    (study / "code").mkdir()
    (file := study / f"code/{(digest := parts.digest_of('p.py', source))}.py").write_bytes(source)
    monkeypatch.setenv("PARTS_RAN", str(ran := tmp_path / "ran"))
    for facts in study.glob("backbones/*.json"):
        facts.write_text(json.dumps(json.loads(facts.read_text()) | {"name": f"p.py:Net@{digest}"}))
    with pytest.raises(orchestrator.OrchestratorError, match="damaged"):
        orchestrator.resume(study, overrides=["training.trainable=all"])
    record = json.loads((study / "sweep.json").read_text())
    record["sweep"]["training"]["loss"] = f"{file}:entropy+p.py:entropy@{digest}"
    (study / "sweep.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="--trust-code"):
        orchestrator.resume(study)
    assert not ran.exists()
