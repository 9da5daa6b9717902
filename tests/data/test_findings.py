"""The five large sets, as small fixtures in the shapes that they ship in."""

import gzip

import numpy as np
import pandas as pd
import pytest

from orchestrator import InputError
from orchestrator.data.folds import split_groups
from orchestrator.data.listing import list_images
from orchestrator.stats.tasks import Multilabel
from orchestrator.sweep.schema import Data


@pytest.fixture
def listed(tmp_path):
    def read(files="", tables=(), **data):
        for name, text in (dict.fromkeys(files.split(), "x") | dict(tables)).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            content = text.encode()
            (tmp_path / name).write_bytes(gzip.compress(content) if ".gz" in name else content)
        read.last = list_images(Data(**{"path": ".", "task": "multilabel"} | data), str(tmp_path))
        images = read.last.images.fillna("")
        return list(zip(images.label, images.named_patient, images.given_split, strict=True))

    return read


def labels(found):
    return [label for label, *_ in found]


def test_nih(listed):
    rows = "Image Index,Finding Labels,Patient ID\na.png,Mass|Edema,1\nb.png,No Finding,2\n"
    rows += "c.png,Mass,2"
    tables = {
        "Data_Entry_2017.csv": rows,
        "BBox_List_2017.csv": "Image Index,Finding Label\na.png,Mass",
    }
    files = "images_001/images/a.png images_001/images/b.png images_002/images/c.png"
    assert labels(listed(files, tables)) == ["Edema|Mass", "", "Mass"]
    found = listed("", {"test_list.txt": "a.png\n", "train_val_list.txt": "b.png\nc.png"})
    assert found == [("Edema|Mass", "1", "test"), ("", "2", "train"), ("Mass", "2", "train")]
    assert listed.last.task.classes == ("Edema", "Mass")
    assert labels(listed(classes=["edema"])) == ["edema", "", ""]
    assert labels(listed(classes=["No Finding", "Mass"])) == ["Mass", "No Finding", "Mass"]
    with pytest.raises(InputError, match=r"1 of 3 images .* data\.task: multilabel"):
        listed(task="multiclass")


CHEXPERT = "Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Edema,Fracture,Support Devices\n"


@pytest.mark.parametrize(
    ("uncertain", "second"),
    [
        ("ignore", "Edema?|Support Devices"),
        ("positive", "Edema|Support Devices"),
        ("negative", "Support Devices"),
    ],
)
def test_chexpert(listed, uncertain, second):
    names = [
        f"{split}/patient0000{n}/study1/view1.jpg"
        for n, split in enumerate(["train"] * 3 + ["valid"])
    ]
    marks = ("1.0,,,", ",-1.0,0.0,1.0", ",,,", "0.0,1.0,0.0,0.0")
    rows = [
        f"CheXpert-v1.0/{name},Male,60,Frontal,AP,{m}\n"
        for name, m in zip(names, marks, strict=True)
    ]
    tables = {"train.csv": CHEXPERT + "".join(rows[:3]), "valid.csv": CHEXPERT + rows[3]}
    found = listed(" ".join(names), tables, uncertain=uncertain)
    assert labels(found) == ["", second, "", "Edema"]
    assert found[3][1:] == ("patient00003", "validation")
    assert listed.last.counts["Fracture"] == 0
    assert labels(listed(path="train.csv", uncertain=uncertain)) == ["", second, ""]
    assert labels(listed(path="valid.csv", columns={"label": "Edema"})) == ["Edema"]
    with pytest.raises(InputError, match=r"data\.task: multilabel"):
        listed(task="multiclass")


@pytest.mark.parametrize("path", [".", "mimic-cxr-2.0.0-chexpert.csv.gz"])
def test_mimic(listed, path):
    ids = ["0a-1,10000032,50", "0a-2,10000032,50", "0b-1,11000011,51", "0c-1,11000011,52"]
    files = "files/p10/p10000032/s50/0a-1.jpg files/p10/p10000032/s50/0a-2.jpg "
    files += "files/p11/p11000011/s51/0b-1.jpg files/p11/p11000011/s52/0c-1.jpg"

    def by_image(column, *cells):
        return f"dicom_id,subject_id,study_id,{column}\n" + "\n".join(
            map(",".join, zip(ids, cells, strict=True))
        )

    tables = {
        "chexpert": "subject_id,study_id,Edema,No Finding,Pneumonia\n"
        "10000032,50,1.0,,-1.0\n11000011,51,,1.0,",
        "metadata": by_image("ViewPosition", "PA", "LATERAL", "AP", "AP"),
        "split": by_image("split", "validate", "validate", "test", "test"),
    }
    tables = {f"mimic-cxr-2.0.0-{name}.csv.gz": text for name, text in tables.items()}
    found = listed(files, tables, path=path, where={"ViewPosition": ["PA", "AP"]})
    assert found == [("Edema|Pneumonia?", "10000032", "validation"), ("", "11000011", "test")]
    assert "its study has no labels" in set(listed.last.exclusions.reason)


def test_padchest(listed):
    rows = ",ImageID,ImageDir,PatientID,Labels\n0,a.png,0,7,\"['infiltrates', ' pneumonia']\"\n"
    rows += "1,b.png,1,8,['normal']\n2,c.png,1,9,nan\n"
    found = listed("0/a.png 1/b.png 1/c.png", {"PADCHEST_chest_x_ray_images_labels.csv.gz": rows})
    assert found == [("infiltrates|pneumonia", "7", ""), ("", "8", "")]


def test_vindr_by_boxes_and_by_images(listed):
    rows = "image_id,class_name,class_id,rad_id,x_min\na,Cardiomegaly,3,R1,5\na,ILD,5,R2,7\n"
    rows += "a,Cardiomegaly,3,R3,6\nb,No finding,14,R1,\nb,No finding,14,R2,\n"
    tables = {"train.csv": rows, "sample_submission.csv": "image_id,PredictionString\nc,14 1"}
    assert labels(listed("train/a.dicom train/b.dicom test/c.dicom", tables)) == [
        "Cardiomegaly|ILD",
        "",
    ]
    tables = {
        "train": "image_id,rad_id,Aortic enlargement,Other diseases,No finding\n"
        "a,R1,1,0,0\na,R2,0,1,0",
        "test": "image_id,Aortic enlargement,Other disease,No finding\nc,0,0,1",
    }
    found = listed(
        "", {f"annotations/image_labels_{name}.csv": text for name, text in tables.items()}
    )
    assert found == [("", "", "test"), ("Aortic enlargement|Other disease", "", "train")]


def test_a_finding_that_one_source_has_no_column_for_is_unknown_there(listed):
    tables = {"one.csv": "image,sex,Edema,Mass\na,1,1,0", "two.csv": "image,fold,Edema\nb,1,0"}
    sources = [{"path": name} for name in tables]
    listed("a.png b.png", tables, path="one.csv")
    both = list_images(Data(sources=sources, task="multilabel"), listed.last.images.file[0][:-6])
    assert both.images.label.tolist() == ["Edema", "Mass?"]


def test_an_empty_cell_is_no_finding_unless_the_table_has_a_word_for_that(listed):
    assert labels(listed("a.png b.png", {"t.csv": "image,labels\na,Mass\nb,"})) == ["Mass", ""]
    assert labels(listed("c.png", {"t.csv": "image,labels\na,Mass\nb,\nc,Normal"})) == ["Mass", ""]
    assert listed.last.images.image.tolist() == ["a.png", "c.png"]


@pytest.mark.parametrize("seed", range(3))
def test_folds_balance_every_finding_and_keep_patients_whole(seed):
    random = np.random.default_rng(seed)
    groups = np.arange(600).repeat(random.integers(1, 4, 600))
    marks = (random.random((600, 14)) < np.geomspace(0.02, 0.3, 14))[groups].astype(np.int8)
    parts = split_groups(Multilabel(tuple("abcdefghijklmn")).strata(marks), groups, [1] * 5, [seed])
    assert pd.Series(parts).groupby(groups).nunique().max() == 1
    counts = pd.DataFrame(marks).assign(images=1).groupby(parts).sum()
    assert ((counts.max() - counts.min()) <= np.maximum(5, 0.15 * counts.mean())).all()


def test_a_source_that_lists_findings_says_nothing_of_anothers(listed, tmp_path):
    tables = {"one.csv": "image,labels\na,Mass\nb,No Finding", "two.csv": "image,Mass,Tube\nc,0,1"}
    listed("a.png b.png c.png", tables, path="one.csv")
    data = Data(sources=[{"path": name} for name in tables], task="multilabel")
    assert list_images(data, str(tmp_path)).images.label.tolist() == ["Mass|Tube?", "Tube?", "Tube"]


def test_the_users_own_table_comes_before_a_sets(listed):
    tables = {
        "Data_Entry_2017.csv": "Image Index,Finding Labels\na.png,Mass",
        "test_list.txt": "a.png",
        "mimic-cxr-2.0.0-chexpert.csv": "subject_id,study_id,Edema\n1,5,1",
        "mimic-cxr-2.0.0-negbio.csv": "subject_id,study_id,Edema\n1,5,-1",
        "mimic-cxr-2.0.0-metadata.csv": "dicom_id,subject_id,study_id\na,1,5",
        "mimic-cxr-2.0.0-mine.csv": "image,label\na,Tube",
        "manifest.csv": "image,label\na,Mine",
    }
    assert labels(listed("a.png", tables)) == ["Mine"]
    assert labels(listed(path="mimic-cxr-2.0.0-mine.csv")) == ["Tube"]
    assert labels(listed(path="mimic-cxr-2.0.0-negbio.csv")) == ["Edema?"]


def test_tables_beside_the_folders_may_leave_a_healthy_films_cell_empty(listed):
    tables = {"train.csv": "image,labels\na,Mass\nb,", "test.csv": "image,labels\nc,"}
    assert labels(listed("train/a.png train/b.png test/c.png", tables)) == ["", "Mass", ""]


def test_a_stray_mark_is_named_and_uncertain_applies_to_a_lone_column(listed):
    rows = "image,Edema,Mass\n" + "a,-1,0\n" * 30
    with pytest.raises(InputError, match="row 32: 'u' under Mass"):
        listed("a.png", {"t.csv": rows + "a,-1,u"})
    assert labels(listed(task="multiclass", columns={"label": "Edema"}, uncertain="positive")) == [
        "1"
    ]
