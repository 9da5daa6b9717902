"""Edited copies, patients under several ids, and studies whose folds older rules made."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageOps

import orchestrator
from orchestrator import InputError
from orchestrator.data import duplicates
from orchestrator.data.audit import alarms, audit
from orchestrator.data.changes import changes
from orchestrator.data.classes import choose_focus
from orchestrator.data.duplicates import join_copies, nearest
from orchestrator.data.likeness import sketch, stack_sketches
from orchestrator.data.listing import list_images
from orchestrator.data.patients import persons
from orchestrator.data.phantoms import make_phantoms
from orchestrator.study.sketches import read_audited
from orchestrator.study.store import Store
from orchestrator.sweep.load import load_sweep
from tests.data.test_folds_and_audit import read
from tests.support import Notices, tiny_sweep

FORMAT_1 = Path(__file__).parent.parent / "fixtures/format-1"


def lungs(film):
    mask = Image.new("L", film.size)
    for left in (0.14, 0.55):
        ImageDraw.Draw(mask).ellipse(
            list(np.array([left, 0.15, left + 0.31, 0.8]) * film.width), 255
        )
    return mask


def crop(film, *shares):
    return ImageOps.crop(film, tuple(round(share * film.width) for share in shares))


def jpeg(film):
    film.save(content := io.BytesIO(), "JPEG", quality=80)
    return Image.open(content)


def paint(film):
    tinted = Image.blend(film.convert("RGB"), Image.new("RGB", film.size, "yellow"), 0.5)
    return Image.composite(tinted, film.convert("RGB"), lungs(film))


EDITS = {
    "mirrored": ImageOps.mirror,
    "equalised": ImageOps.equalize,
    "gamma": lambda film: film.point(lambda grey: 255 * (grey / 255) ** 0.55),
    "cropped": lambda film: crop(film, *[0.03] * 4),
    "cropped at a corner": lambda film: crop(film, 0.06, 0.06, 0, 0),
    "turned": lambda film: film.rotate(4, Image.Resampling.BILINEAR),
    "painted": paint,
    "negative": ImageOps.invert,
    "several": lambda film: jpeg(ImageOps.mirror(film).rotate(-6, Image.Resampling.BICUBIC)),
}


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    folder = make_phantoms(tmp_path_factory.mktemp("films"), patients=30, size=192)
    return [Image.open(file).copy() for file in sorted(folder.glob("*/*.png"))]


def sets_of(films):
    return join_copies(stack_sketches(map(sketch, films))).tolist()


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_joins_its_film_and_no_other(films, edit):
    assert sets_of([*films, *map(EDITS[edit], films[:8])]) == [*range(len(films)), *range(8)]


@pytest.mark.parametrize("outside", [0, 0.2])
def test_one_mask_on_every_film_joins_only_the_copies(films, outside):
    masked = [
        Image.composite(film, film.point(lambda grey: grey * outside), lungs(film))
        for film in [*films, EDITS["gamma"](films[3])]
    ]
    assert sets_of(masked) == [*range(len(films)), 3]


def test_two_pictures_that_are_each_like_a_third_join(films):
    left, right = (films[0].rotate(degrees, Image.Resampling.BICUBIC) for degrees in (12, -12))
    assert sets_of([left, right, *films[1:]])[:2] == [0, 1]
    assert sets_of([left, right, *films])[:4] == [0, 0, 0, 3]


def test_near_copies_do_not_hide_further_ones(films):
    kinds = [films[0], crop(films[0], *[0.04] * 4)]
    shades = [kind.point(lambda grey, n=n: grey + n) for kind in kinds for n in range(6)]
    assert sets_of([*shades, *films[1:9]]) == [0] * 12 + list(range(12, 20))


def test_buckets_find_the_nearest_in_a_large_set():
    random = np.random.default_rng(0)
    known = random.standard_normal((3 * duplicates.FEW, 144), np.float32)
    queries = known[:100] + 0.2 * random.standard_normal((100, 144), np.float32)
    found, _ = nearest(queries, known, np.full(100, -1), np.arange(len(known)))
    assert found.tolist() == list(range(100))


def test_too_few_pictures_are_blamed_on_the_copies(films, tmp_path):
    for number in range(12):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        films[0].save(folder / f"{number}.png")
    with pytest.raises(InputError, match=r"(?s)6 images, but copies.*leaves 1 group.*a/0\.png = "):
        read(tmp_path)


def manifest(folder, phantoms, ids, again=()):
    files = sorted(phantoms.glob("*/*_0.png"))
    rows = [(files[n], "ab"[n % 2], patient) for n, patient in [*enumerate(ids), *again]]
    pd.DataFrame(rows, columns=["image", "label", "patient"]).to_csv(folder / "m.csv", index=False)
    dataset, facts = read(folder / "m.csv")
    images = dataset.images
    together = images.groupby("group").patient.agg(sorted)
    return [one for one in together if len(one) > 1], " ".join(alarms(audit(dataset, facts)))


def test_ids_with_a_last_letter_stay_together_beside_bare_numbers(phantoms, tmp_path):
    ids = ["X-39a", "X-39b", "X-39c", "X-7", "X-7B", *(f"X-{n}" for n in range(100, 120))]
    groups, said = manifest(tmp_path, phantoms, ids)
    assert sorted(groups) == [["X-39a", "X-39b", "X-39c"], ["X-7", "X-7B"]]
    assert "stay in one fold: 2 patients" in said
    assert len(set(persons(["1a", "1b", "2a"]).values())) == 3


def test_a_file_under_two_ids_joins_the_two(phantoms, tmp_path):
    ids = ["A", "A", "B", *(f"P{n}" for n in range(20))]
    groups, said = manifest(tmp_path, phantoms, ids, again=[(0, "B"), (5, "unknown")])
    assert groups == [["A", "A = B", "B"]]
    assert "1 such file" in said


@pytest.mark.parametrize(
    "healthy",
    ["No Finding", "No_findings", "NORMAL", "NoFinding", "healthy", "non-TB", "COVID negative"],
)
def test_a_healthy_class_is_not_the_default_focus(healthy):
    assert choose_focus({healthy: 1, "Nodule": 5, "Effusion": 9}, None) == "Nodule"
    assert choose_focus({healthy: 1, "Nodule": 5}, healthy) == healthy


@pytest.mark.parametrize(("finding", "other"), [("Abnormal", "Mass"), ("Not Normal", "Mass")])
def test_a_finding_that_sounds_healthy_can_be_the_focus(finding, other):
    assert choose_focus({finding: 1, other: 5}, None) == finding


def test_of_0_and_1_the_focus_is_1():
    assert choose_focus({"0": 1, "1": 5}, None) == "1"
    assert choose_focus({"0": 1, "1": 5, "2": 5}, None) == "0"


def test_a_study_keeps_the_healthy_focus_that_it_was_made_with(own_phantoms):
    shutil.rmtree(own_phantoms / "synthetic_covid")
    for file in sorted(own_phantoms.glob("*normal/*"))[12:]:
        file.unlink()
    stored, _ = read(own_phantoms, "data.focus=synthetic_normal")

    def changed(*overrides):
        sweep = load_sweep({}, own_phantoms, overrides)
        return list(changes(stored, list_images(sweep.data, ""), sweep.data, sweep.validation))

    assert changed() == []
    assert changed("data.focus=synthetic_pneumonia")


@pytest.fixture
def leaking(own_phantoms, tmp_path, here, monkeypatch):
    """A study as release 0.1 left it: a turned and a mirrored copy, each apart from its film."""
    for name, file in zip(
        ("turned", "mirrored"), sorted(own_phantoms.glob("*/*_0.png"))[:3:2], strict=True
    ):
        EDITS[name](Image.open(file)).save(file.with_name(f"{name}.png"))
    with monkeypatch.context() as patch:
        patch.setattr("orchestrator.data.dataset.join_copies", lambda some: np.arange(len(some)))
        sweep = tiny_sweep(own_phantoms, image_size=64, epochs=1)
        orchestrator.run(sweep, tmp_path / "study")
    store = Store.open(tmp_path / "study")
    dataset, old = store.read_dataset(), Store.open(FORMAT_1 / "study").info["audit"]
    dataset.info["audit"] = {key: dataset.info["audit"][key] for key in old}
    store.write_dataset(dataset)
    store.sketches.delete()
    return tmp_path / "study"


def test_an_old_study_keeps_its_folds_and_tells_of_their_leaks(leaking, here):
    def page():
        orchestrator.report(leaking)
        return (leaking / "report/index.html").read_text()

    before = Store.open(leaking).read_dataset().images
    assert "folds leak: for 4 scored images" in page()  # from the cached pixels
    shutil.rmtree(leaking / "cache")
    said = " ".join(alarms(read_audited(Store.open(leaking)).info["audit"]))
    assert "for 2 scored images" in said and "did not look for cropped" in said
    here.clear()
    report = orchestrator.resume(leaking)
    assert not here and len(report.table("copies")) == 4
    text = (leaking / "report/index.html").read_text()
    assert "for 4 scored images" in text and "did not look" not in text
    after = Store.open(leaking).read_dataset().images
    pd.testing.assert_frame_equal(before.drop(columns="copy_of"), after.drop(columns="copy_of"))


def test_an_external_set_is_searched_for_edited_copies(study, phantoms, tmp_path):
    file = min(phantoms.glob("*normal/*.png"))
    (folder := tmp_path / "outside/synthetic_normal").mkdir(parents=True)
    EDITS["turned"](Image.open(file)).save(folder / "turned.png")
    with pytest.raises(InputError, match="none can be scored"):
        orchestrator.evaluate(study, folder.parent, observer=(notices := Notices()))
    assert f"turned.png is synthetic_normal/{file.name}" in notices.text
