import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import orchestrator
from orchestrator import InputError
from orchestrator.data.audit import alarms, audit, copies
from orchestrator.data.dataset import build_dataset
from orchestrator.data.folds import EXCLUDED, TEST, Folds, split_groups
from orchestrator.data.listing import list_images
from orchestrator.data.phantoms import make_phantoms
from orchestrator.data.scan import scan
from orchestrator.data.signatures import signature_pairs
from orchestrator.stats.tasks import Task
from orchestrator.sweep.load import load_sweep
from tests.data.test_decoding import dicom
from tests.support import tiny_sweep


def read(folder, *overrides):
    sweep = load_sweep({}, folder, overrides)
    listing = list_images(sweep.data, sweep.base)
    facts = pd.DataFrame(scan(listing.images.file).facts)
    dataset = build_dataset(listing, facts, sweep.data, sweep.validation)
    return dataset, facts


@settings(derandomize=True, deadline=None)
@given(
    sizes=st.lists(st.lists(st.integers(1, 6), min_size=5, max_size=40), min_size=2, max_size=4),
    folds=st.integers(2, 5),
    seed=st.integers(0, 99),
)
def test_folds_keep_patients_whole_and_classes_even(sizes, folds, seed):
    flat = [(label, size) for label, patients in enumerate(sizes) for size in patients]
    labels = np.repeat(*zip(*flat, strict=True))
    groups = np.arange(len(flat)).repeat([size for _, size in flat])
    parts = split_groups(np.eye(len(sizes), dtype=bool)[labels], groups, [1] * folds, [seed])
    assert pd.Series(parts).groupby(groups).nunique().max() == 1
    counts = pd.crosstab(labels, parts)
    assert counts.shape == (len(sizes), folds) and counts.min().min() > 0
    assert (counts.max(axis=1) - counts.min(axis=1)).max() <= 6


def test_no_patient_or_picture_is_in_two_folds(own_phantoms):
    originals = sorted(own_phantoms.glob("*normal/*_0.png"))
    for number, file in enumerate(originals[:12]):
        image, target = Image.open(file), own_phantoms / "synthetic_covid" / f"copy{number}"
        if number % 3 == 0:
            image.save(target.with_suffix(".bmp"))
        elif number % 3 == 1:
            image.resize((150, 150)).save(target.with_suffix(".png"))
        else:
            image.save(target.with_suffix(".jpg"), quality=70)
    dataset, facts = read(own_phantoms, "validation.test=0.2")
    images = dataset.images
    assert images.groupby("patient").fold.nunique().max() == 1
    folds = images.set_index(images.image.str.extract(r"/(\w+)\.")[0]).fold
    assert all(folds[f"copy{n}"] == folds[file.stem] for n, file in enumerate(originals[:12]))
    assert (images.fold == TEST).mean() == pytest.approx(0.2, abs=0.05)
    found = audit(dataset, facts)
    assert (found["exact_copies"], found["near_copies"], found["conflicting_copies"]) == (4, 8, 12)
    assert len(copies(images)) == 24


def test_the_inner_split_comes_from_training_patients(phantoms):
    images = read(phantoms)[0].images
    labels = pd.factorize(images.label)[0]
    folds = Folds(
        Task(tuple("abc")), 0, 0, labels, images.group.to_numpy(), images.fold.to_numpy()[None]
    )
    parts = [*folds.training_rows(2, early_stopping=True), folds.rows(2)]
    assert sum(images.patient[rows].nunique() for rows in parts) == 60
    assert len(parts[1]) / (len(parts[0]) + len(parts[1])) == pytest.approx(0.15, abs=0.05)


def test_the_seed_changes_the_folds(phantoms):
    first, again, other = (read(phantoms, f"validation.seed={s}")[0].images.fold for s in (0, 0, 1))
    assert first.equals(again)
    assert (first != other).mean() > 0.5


def test_a_patient_who_crosses_a_given_split_stays_out_of_training(phantoms, tmp_path):
    for file in phantoms.glob("*/*.png"):
        number = int(file.name[7:12])
        split = "test" if number < 12 and file.stem.endswith("_0") else "train"
        (tmp_path / split / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / split / file.parent.name)
    dataset, _ = read(tmp_path, "validation.test=given")
    assert dataset.images.fold.value_counts()[[TEST, EXCLUDED]].tolist() == [12, 6]
    assert len(dataset.exclusions) == 6
    assert audit(*read(tmp_path))["crossing_given_split"] == 6


def test_unreadable_files_are_all_listed_or_all_recorded(own_phantoms):
    broken = [own_phantoms / f"synthetic_normal/broken{n}.png" for n in range(12)]
    for file in broken[1:]:
        file.write_bytes(b"not a picture")
    broken[0].symlink_to("nowhere")
    with pytest.raises(InputError) as error:
        read(own_phantoms)
    assert all(file.name in str(error.value) for file in broken)
    dataset, _ = read(own_phantoms, "data.unreadable=skip")
    assert dataset.exclusions.reason.str.startswith("unreadable").sum() == 12


def test_a_set_in_colour_stays_in_colour(own_phantoms, tmp_path, here):
    assert read(own_phantoms)[0].info["channels"] == 1
    for file in own_phantoms.glob("*/*.png"):
        grey = np.asarray(Image.open(file))
        Image.fromarray(np.dstack([grey, grey // 2, 255 - grey])).save(file)
    orchestrator.run(tiny_sweep(own_phantoms), tmp_path / "study")
    assert list((tmp_path / "study/cache/pixels").glob("*/32x32x3/*.arrow"))


def test_the_audit_is_quiet_on_phantoms_and_finds_a_planted_shortcut(tmp_path):
    dataset, facts = read(make_phantoms(tmp_path))
    assert alarms(audit(dataset, facts)) == []
    assert copies(dataset.images).empty
    for file in tmp_path.glob("*covid/*.png"):
        Image.open(file).resize((128, 140)).save(file)
    alarm, remedy = alarms(audit(*read(tmp_path)))
    assert "synthetic_covid seems, by its files, to come from a source of its own" in remedy
    assert "synthetic_covid is given away by file properties (AUC 1.000)" in alarm


def test_check_and_init(phantoms, tmp_path):
    file = orchestrator.init(phantoms, preset="demo", out=tmp_path / "deep/sweep.yaml")
    overrides = ["training.backbone=test_resnet", "training.image_size=32"]
    found = orchestrator.check(file, overrides=overrides)
    assert (found.audit["patients"], found.fits, found.packs, found.shared_views) == (
        60,
        240,
        10,
        7,
    )
    assert found.disk_bytes["views"] == 7 * 84 * 96 * 4
    with pytest.raises(InputError, match="exists"):
        orchestrator.init(phantoms, out=file)


@pytest.mark.parametrize(("ids", "patients"), [(20, 20), (1, 60)])
def test_dicom_ids_outrank_file_names_unless_all_are_alike(own_phantoms, ids, patients):
    for file in own_phantoms.glob("*/*.png"):
        number = int(file.name[7:12]) % ids
        file.write_bytes(dicom(np.asarray(Image.open(file)), 8, PatientID=f"P{number}"))
    assert read(own_phantoms, "validation.folds=2")[0].images.patient.nunique() == patients


def test_signatures_must_be_more_alike_to_join_known_patients():
    base, other = np.random.default_rng(0).normal(0, 30, (2, 256))
    codes = [row.astype(np.int8).tobytes() for row in (base + 0.2 * other, base, base)]

    def joined(patients):
        images = pd.DataFrame({"signature": codes, "patient": patients})
        return set(signature_pairs(images, np.arange(3)).ravel())

    assert joined(["a", "b", "c"]) == {1, 2}
    assert joined([None, "b", "c"]) == {0, 1, 2}


def test_one_patient_written_in_two_ways_is_one_group(phantoms, tmp_path):
    names = ["Patient007_a", "patient7_b", "train/person1_virus_1", "test/person1_virus_2"]
    names += [f"film{number}" for number in range(20)]
    for number, (name, file) in enumerate(zip(names, phantoms.glob("*/*_0.png"), strict=False)):
        (target := tmp_path / "ab"[number % 2] / f"{name}.png").parent.mkdir(0o777, True, True)
        shutil.copy(file, target)
    sizes = read(tmp_path)[0].images.groupby("group").size()
    assert sorted(sizes) == [1] * 20 + [2, 2]


def test_a_placeholder_is_no_patient(phantoms, tmp_path):
    for number, file in enumerate(sorted(phantoms.glob("*/*_0.png"))[:24]):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        patient = "ANON" if number < 20 else f"P{number}"
        (folder / str(number)).write_bytes(dicom(np.array(Image.open(file)), 8, PatientID=patient))
    assert read(tmp_path)[0].images.patient.count() == 4
