"""A study of release 0.1.0 goes on as it was stored, or says what that release got wrong."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import orchestrator
from orchestrator import InputError
from orchestrator.data.listing import list_images
from orchestrator.data.scan import digest
from orchestrator.inference.external import prepare
from orchestrator.run import ingest
from orchestrator.study.store import Store
from tests.support import Notices, tiny_sweep, trained

FIXTURE = Path(__file__).parent.parent / "fixtures/format-1"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "old")


def stored(old):
    return pd.read_parquet(old / "study/images.parquet")


def verify(old):
    sweep = (store := Store.open(old / "study")).read_sweep()
    ingest.verify(store, sweep, list_images(sweep.data, sweep.base))


def as_deep_tiff(old, photometric):
    """Makes it as if the first film had been a 16-bit TIFF, which was read as black-is-zero."""
    images = stored(old)
    file = old / "xrays" / images.image[0]
    tifffile.imwrite(file, np.asarray(Image.open(file)) * np.uint16(257), photometric=photometric)
    images.loc[0, ["encoding", "file_digest"]] = "TIFF I;16", digest(file.read_bytes())
    images.to_parquet(old / "study/images.parquet")
    return images.image[0]


def test_misread_pixels_never_meet_rightly_read_ones(old, here):
    words = f"decoded wrongly(.|\n)*{as_deep_tiff(old, 'miniswhite')}"
    with pytest.raises(InputError, match=words):
        orchestrator.resume(old / "study", overrides=["training.then.0.c=7"])
    with pytest.raises(InputError, match=words):
        orchestrator.evaluate(old / "study", old / "xrays")
    with pytest.raises(InputError, match=words):
        orchestrator.export(old / "study", old / "again")
    assert not here


def test_deep_files_that_were_read_rightly_are_checked_once(old):
    as_deep_tiff(old, "minisblack")
    verify(old)
    assert set(stored(old).reader) == {1}


def test_a_table_that_was_passed_over_leaves_the_study_as_it_was(old, here):
    before = stored(old)
    table = before[["image"]].assign(patient="id" + before.group.astype(str))
    table.to_csv(old / "xrays/films.csv", index=False)
    orchestrator.resume(old / "study", overrides=["training.then.0.c=7"])
    assert trained(here) and stored(old)[["patient", "fold"]].equals(before[["patient", "fold"]])


def test_a_flat_split_that_was_left_out_stays_out(old):
    (old / "xrays/val").mkdir()
    shutil.copy(old / "xrays" / stored(old).image[0], old / "xrays/val/a.png")
    (old / "xrays/val/labels.csv").write_text("image,label\na.png,synthetic_covid")
    with pytest.raises(InputError, match=r"val/a\.png is new"):
        verify(old)
    pd.DataFrame({"image": ["val/a.png"], "reason": ["no label"]}).to_parquet(
        old / "study/exclusions.parquet"
    )
    verify(old)
    assert len(stored(old)) == 34


def test_a_leak_that_a_table_shows_is_named_as_the_cause(old):
    stored(old)[["image"]].assign(patient=[f"id{n % 17}" for n in range(34)]).to_csv(
        old / "xrays/films.csv", index=False
    )
    with pytest.raises(InputError, match=r"0\.1\.0.*films\.csv(.|\n)*in several folds"):
        verify(old)


def test_an_external_set_takes_its_folders_name(old):
    stored(old)[["image", "label"]].to_csv(table := old / "xrays/films.csv", index=False)
    assert prepare(Store.open(old / "study"), table, None, ()).name == "xrays"


def test_a_blank_film_is_named(old):
    Image.new("L", (64, 64), 90).save(old / "xrays/synthetic_covid/blank.png")
    orchestrator.predict(old / "model", old / "xrays", observer=(notices := Notices()))
    for text in (notices.text, "".join(orchestrator.check(tiny_sweep(old / "xrays")).alarms)):
        assert "one grey once decoded: 1 image" in text and "synthetic_covid/blank.png" in text
