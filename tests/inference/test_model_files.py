"""An exported model is loaded whole or not at all, and gives the same answer anywhere."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.data.phantoms import make_phantoms
from orchestrator.models import backbone
from orchestrator.storage import Location
from orchestrator.study.arrays import read_tensors, write_tensors
from tests.in_process import without_ray
from tests.support import tiny_sweep

OLD = Path(__file__).parent.parent / "fixtures/format-1"
FILM = OLD / "xrays/synthetic_covid/patient00002_0.png"


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """One configuration from two studies, so that their files differ in nothing but values."""
    folder = tmp_path_factory.mktemp("exports")
    for name, focus in (("one", "synthetic_covid"), ("other", "synthetic_normal")):
        sweep = tiny_sweep(OLD / "xrays", precision="auto", c=3, lr=0.1, head={"pool": "stages"})
        settings = [f"data.focus={focus}", "validation.folds=2"]
        with without_ray():
            orchestrator.run(sweep, study := folder / f"{name}-study", overrides=settings)
        orchestrator.export(study, folder / name, calibrate=False)
    return folder


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(OLD / "model", tmp_path / "old")


def rewrite(file, change):
    write_tensors(Location.of(file), change(read_tensors(Location.of(file))))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("other/fold-1.safetensors", "fold-1.safetensors"),
        ("one/fold-0.safetensors", "fold-1.safetensors"),
        ("other/model.json", "model.json"),
        (OLD / "model/fold-0.safetensors", "fold-0.safetensors"),
        (OLD / "model/backbone-0.safetensors", "backbone-0.safetensors"),
    ],
)
def test_a_file_of_another_export_is_refused(exports, tmp_path, source, target):
    model = shutil.copytree(exports / "one", tmp_path / "model")
    shutil.copy(exports / source, model / target)
    with pytest.raises(InputError, match="do not belong to one model"):
        orchestrator.predict(model, FILM, tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: {f"0{name[1:]}": array for name, array in t.items()}, "is not the one"),
        (lambda t: {n: a for n, a in t.items() if "head.layers.0.bias" not in n}, "lacks"),
        (lambda t: {n: a for n, a in t.items() if ".backbone." not in n}, "lacks"),
        # This bias would be broadcast over the classes.
        (lambda t: {n: a[:1] if "layers.0.bias" in n else a for n, a in t.items()}, "shape"),
        (lambda t: t | {"a25b9e8d1f3d/branches.0.head.more": np.ones(1)}, "the model has not"),
        (lambda t: read_tensors(Location.of(OLD / "model/fold-0.safetensors")), "are the same"),
    ],
)
def test_a_model_without_checksums_is_judged_by_what_its_files_hold(old, change, cause):
    rewrite(old / "fold-1.safetensors", change)
    with pytest.raises(InputError, match=cause):
        orchestrator.predict(old, FILM)


def test_a_model_without_checksums_takes_no_fold_of_a_later_export(old, tmp_path):
    study = shutil.copytree(OLD / "study", tmp_path / "study")
    name = json.loads((old / "model.json").read_text())["config_id"]
    orchestrator.export(study, tmp_path / "new", config=name, calibrate=False)
    shutil.copy(tmp_path / "new/fold-0.safetensors", old)
    with pytest.raises(InputError, match=r"fold-0\.safetensors is not the one"):
        orchestrator.predict(old, FILM)


@pytest.mark.parametrize("use", [orchestrator.predict, orchestrator.explain])
def test_what_is_not_finite_is_never_written(old, tmp_path, use):
    rewrite(
        old / "fold-1.safetensors",
        lambda t: {n: a * np.nan if "layers.0.bias" in n else a for n, a in t.items()},
    )
    with pytest.raises(InputError, match=rf"(?s)not finite.*{FILM.name}"):
        use(old, FILM, tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_machines_agree_unless_speed_is_asked_for(exports, tmp_path, monkeypatch):
    def on(best, use, *arguments, **options):
        monkeypatch.setattr(
            backbone, "resolve_precision", lambda wanted, _: best if wanted == "auto" else wanted
        )
        table = use(exports / "one", *arguments, **options)
        return table.set_index("image").filter(like="p_")

    plain = on("fp32", orchestrator.predict, OLD / "xrays")
    assert (on("bf16", orchestrator.predict, OLD / "xrays") - plain).abs().max(axis=None) < 1e-6
    assert (on("bf16", orchestrator.predict, OLD / "xrays", fast=True) - plain).abs().max(
        axis=None
    ) > 1e-3
    row = plain.loc[[str(FILM.relative_to(OLD / "xrays"))]].to_numpy()
    assert on("bf16", orchestrator.explain, FILM, tmp_path).to_numpy() == pytest.approx(
        row, abs=1e-4
    )
    study = shutil.copytree(exports / "one-study", tmp_path / "study")
    outside = make_phantoms(tmp_path / "again", patients=4, size=64, seed=1)
    plain = on("fp32", orchestrator.predict, outside)
    scored = orchestrator.evaluate(study, outside, other_patients=True).predictions
    scored = scored[scored.split == "again"].set_index("image").filter(like="p_")
    assert (scored - plain).abs().max(axis=None) < 1e-6
