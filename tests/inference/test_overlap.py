"""An external set's scores leave out what the study has seen."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import orchestrator
from orchestrator.data.phantoms import make_phantoms
from tests.in_process import without_ray
from tests.support import tiny_sweep

OLD = Path(__file__).parent.parent / "fixtures/format-1"
FILMS = sorted((OLD / "xrays").glob("*/*.png"))


def manifest(folder, files, patients):
    folder.mkdir()
    rows = {"image": [f"{n}.png" for n in range(len(files))], "patient": patients}
    for file, name in zip(files, rows["image"], strict=True):
        shutil.copy(file, folder / name)
    table = pd.DataFrame(rows | {"label": [file.parent.name for file in files]})
    table.to_csv(folder / "manifest.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """A study of the patients 1 to 34, and three films that it lacks."""
    folder = tmp_path_factory.mktemp("numbered")
    with without_ray():
        data = manifest(folder / "xrays", FILMS, range(1, len(FILMS) + 1))
        orchestrator.run(tiny_sweep(data, epochs=1), folder / "study")
    new = make_phantoms(folder / "new", patients=3, size=64, seed=1)
    return folder / "study", sorted(new.glob("*/*.png"))[:3]


@pytest.mark.parametrize(
    ("patients", "scored"),
    [
        ([1, 2, 3], [0, 1, 2]),  # another hospital counts from 1 too
        ([12, 70, 71], [1, 2]),  # a patient came back
        ([2, 3, 40, 1], [2]),
        (["a", "b", "c", "a"], [1, 2]),  # the copy shows who a is
        ([2, 3, "c", 1], [2]),  # the copy shows that the numbers are the study's
    ],
)
def test_own_pictures_and_patients_are_not_scored(numbered, tmp_path, patients, scored):
    study, new = shutil.copytree(numbered[0], tmp_path / "study"), numbered[1]
    outside = manifest(tmp_path / "outside", [*new, FILMS[0]][: len(patients)], patients)
    report = orchestrator.evaluate(study, outside)
    images = report.predictions.query("split == 'outside'").image
    assert images.tolist() == [f"{n}.png" for n in scored]
    assert report.table("held_out").images.tolist() == [len(scored)]
    assert len(report.table("exclusions").query("split == 'outside'")) == len(patients) - len(
        scored
    )


def test_a_set_stored_with_its_leak_opens_whole_and_says_so(tmp_path):
    report = orchestrator.open_study(shutil.copytree(OLD / "study", tmp_path / "study"))
    assert set(report.table("held_out").query("split == 'outside'").images) == {len(FILMS)}
    assert "outside include 34 images of the study's own" in " ".join(report.summary["cautions"])
