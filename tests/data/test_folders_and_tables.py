"""Folders that are not classes, the tables beside them, and odd names and links."""

import gzip
import os

import pytest

from orchestrator import InputError
from orchestrator.data.listing import list_images
from orchestrator.sweep.schema import Data

CLASSES = "covid/a.png covid/b.png well/c.png"


@pytest.fixture
def listed(tmp_path):
    def read(files="", tables=None, path=".", **data):
        for name, content in (dict.fromkeys(files.split(), "x") | (tables or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        read.last = list_images(Data(path=path, **data), str(tmp_path))
        images = read.last.images.fillna("")
        return (images.label + " " + images.named_patient).str.strip().tolist()

    return read


@pytest.mark.parametrize("top", ["", "padchest/"])
def test_padchest(listed, top):
    rows = """ImageID,PatientID,Labels\na.png,7,['normal']\nb.png,8,"['infiltrates', ' pneumonia']"
c.png,8,['normal']\nd.png,9,[]\nnot_downloaded.png,9,['normal']"""
    files = " ".join(top + name for name in ("0/a.png", "0/b.png", "1/c.png", "2/d.png"))
    tables = {f"{top}labels.csv.gz": gzip.compress(rows.encode())}
    found = listed(files, tables, classes=["normal", "pneumonia"])
    assert found == ["normal 7", "pneumonia 8", "normal 8"]


def test_mimic_is_refused_until_its_tables_are_joined(listed):
    files = "files/p10/p10000032/s5041/0a-1.jpg files/p11/p11000011/s5102/0b-2.jpg"
    with pytest.raises(InputError, match="storage"):
        listed(files)
    rows = "dicom_id,subject_id,No Finding,Edema\n0a-1,10000032,1.0,\n0b-2,11000011,,1.0"
    with pytest.raises(InputError, match=r"metadata\.csv\.gz"):
        listed(files, {"mimic-metadata.csv.gz": gzip.compress(rows.encode())})
    found = listed("", {"manifest.csv": rows}, columns={"label": ["No Finding", "Edema"]})
    assert found == ["No Finding 10000032", "Edema 11000011"]


def test_montgomery_and_shenzhen_are_hospitals(listed):
    names = ("China/CXR_png/CHNCXR", "Montgomery/CXR_png/MCUCXR")
    files = " ".join(f"{name}_000{n}_{n}.png" for name in names for n in (0, 1))
    found = listed(f"{files} Montgomery/ManualMask/leftMask/MCUCXR_0000_0.png")
    assert found == ["normal", "tuberculosis"] * 2
    assert listed.last.images["column.source"].tolist() == ["China"] * 2 + ["Montgomery"] * 2


def test_their_films_keep_the_folders_that_a_user_sorted_them_into(listed):
    assert listed("tb/MCUCXR_0001_1.png well/MCUCXR_0002_0.png") == ["tb", "well"]


@pytest.mark.parametrize("table", ["val/labels.csv", "val.csv"])
def test_a_flat_split_takes_its_own_table(listed, table):
    files = "train/covid/1.png train/well/2.png val/1.png val/2.png"
    found = listed(files, {table: "image,label,patient\n1.png,Well,p\n2.png,covid,q"})
    assert found == ["covid", "well", "well p", "covid q"]
    assert listed.last.images.given_split.tolist() == ["train"] * 2 + ["validation"] * 2
    for rows in ("image,label\n1.png,0\n2.png,1", "image,verdict\n1.png,well\n2.png,covid"):
        with pytest.raises(InputError, match=table):
            listed("", {table: rows})


@pytest.mark.parametrize(
    "rows",
    [
        "image,patient\na,7\nb,7\nc,8",
        "image,label,patient\na,1,7\nb,1,7\nc,0,8",
        "Scan,MRN,age\na.png,7,50\nb.png,7,51\nc.png,8,60",
    ],
)
def test_a_table_beside_class_folders_gives_the_patients(listed, rows):
    assert listed(CLASSES, {"notes/films.csv": rows}) == ["covid 7", "covid 7", "well 8"]
    assert listed.last.notes == ("Patients come from notes/films.csv.",)


@pytest.mark.parametrize("labels", ["x y x", "x x x", "well well covid"])
def test_folders_that_disagree_with_a_table_stop(listed, labels):
    rows = "image,label\na,{}\nb,{}\nc,{}".format(*labels.split())
    with pytest.raises(InputError, match=r"do not sort(.|\n)*films\.csv"):
        listed(CLASSES, {"films.csv": rows})
    assert listed(label_pattern="^(.*)/") == ["covid", "covid", "well"]


def test_tables_that_do_not_label_the_images_change_nothing(listed):
    tables = {
        "COVID.metadata.csv": "FILE NAME,SIZE\na,256\nb,256",
        "sample_submission.csv": "id,label\na,0\nb,0\nc,0",
        "costs.csv": "item,label\nfilm,x",
        "locked.xlsx": b"\xd0\xcf\x11\xe0",
        "study/study.json": "{}",
        "study/images.csv": "image,label\na,x\nb,y",
    }
    assert listed(CLASSES, tables) == ["covid", "covid", "well"]


def test_numbered_folders_need_a_table_with_labels(listed):
    assert listed("0/a.png 1/b.png 2/c.png") == ["0", "1", "2"]
    with pytest.raises(InputError, match=r"films\.csv"):
        listed("", {"films.csv": "image,verdict\na,x\nb,x\nc,y"})


@pytest.mark.parametrize("table", ["manifest.csv", "films.csv"])
def test_one_label_for_a_folder_keeps_its_patients(listed, table):
    rows = "image,label,patient\na.png,x,7\nb.png,y,7"
    assert listed("a.png b.png c.png", {table: rows}, label="ill") == ["ill 7", "ill 7", "ill"]


def test_folders_that_differ_in_case_merge_with_a_notice(listed):
    files = "train/Well/a.png train/Well/b.png test/WELL/c.png test/ill/d.png"
    assert listed(files) == ["Well", "ill", "Well", "Well"]
    assert listed.last.merged == ("'WELL' and 'Well' differ only in case, and count as one label.",)


def test_a_comma_divides_labels_that_also_stand_alone(listed):
    tables = {"manifest.csv": 'image,label\na,"Edema, Mass"\nb,Edema\nc,"Cyst (small, round)"'}
    with pytest.raises(InputError, match=r"more than one class(.|\n)*a\.png: Edema, Mass"):
        listed("a.png b.png c.png", tables)
    assert listed(ambiguous="skip") == ["Edema", "Cyst (small, round)"]
    assert listed(classes=["Mass"]) == ["Mass"]
    assert listed(classes=["Edema", "Edema, Mass"]) == ["Edema, Mass", "Edema"]


@pytest.mark.parametrize(
    ("endings", "labels"),
    [
        ("No Finding|Viral Pneumonia|Bacterial Pneumonia", None),
        ("No Finding|COVID-19|Lung Opacity", None),
        ("No Finding rsna|COVID-19 cohen|COVID-19", "No Finding|COVID-19|COVID-19"),
        ("ill north|ill south|well north", "ill|ill|well"),
        ("No Finding\tSt Mary|ill\tnorth|ill", "No Finding|ill|ill"),
    ],
)
def test_a_covidx_label_may_hold_a_space(listed, endings, labels):
    lines = "p a.png {}\np b.png {}\np c.png {}".format(*endings.split("|"))
    found = listed("a.png b.png c.png", {"train.txt": lines}, "train.txt")
    assert found == [f"{label} p" for label in (labels or endings).split("|")]


def test_a_covidx_label_is_never_guessed_at(listed):
    lines = "p a.png pneumonia viral\np b.png pneumonia bacterial\np c.png normal"
    with pytest.raises(InputError, match="could be one label"):
        listed("a.png b.png c.png", {"train.txt": lines}, "train.txt")


@pytest.mark.parametrize("target", ["..", ".", "../..", "../well", "../covid"])
def test_links_back_into_the_data_are_not_followed(listed, tmp_path, target):
    listed("data/covid/a.png data/well/b.png outside/c.png")
    (tmp_path / "data/far").symlink_to("../outside")
    (tmp_path / "outside/back").symlink_to("../data")
    for name in ("covid", "well"):
        (tmp_path / f"data/{name}/link").symlink_to(target)
    assert listed(path="data") == ["covid", "far", "well"]
    assert listed.last.exclusions.image.tolist() == ["covid/link", "far/back", "well/link"]


def test_a_latin_1_name_is_shown_with_its_mend(listed):
    assert len(listed(CLASSES, {os.fsdecode(b"r\xe9sum\xe9.txt"): "x"})) == 3
    with pytest.raises(InputError, match=r"Rename(.|\n)*covid/l\\xe9sion\.png"):
        listed(os.fsdecode(b"covid/l\xe9sion.png"))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("list.xlsx", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "password"),
        ("list.xlsx", b"PK\x05\x06" + bytes(18), "Save it again"),
        ("list.csv.gz", gzip.compress(b"image,label\n" * 50)[:-12], "Save it again"),
    ],
    ids=["locked", "no workbook", "cut short"],
)
def test_a_table_that_cannot_be_opened_says_why(listed, name, content, words):
    with pytest.raises(InputError, match=words):
        listed(CLASSES, {name: content}, name)


def test_classes_that_only_resemble_storage_are_kept(listed):
    named = listed("a/covid_images/a.png a/well_images/b.png", {"a/costs.csv": "x,y\n1,2"}, "a")
    assert named == ["covid_images", "well_images"]
    ages = {"b/films.csv": "image,Age,Sex\na,50,F\nb,60,M\nc,70,F"}
    assert listed("b/0/a.png b/1/b.png b/2/c.png", ages, "b") == ["0", "1", "2"]


def test_a_table_may_divide_a_class_if_it_confirms_another(listed):
    rows = "image,label\na,viral\nb,bacterial\nc,"
    files = "ill/a.png ill/b.png well/c.png"
    assert listed(files, {"films.csv": rows + "well"}) == ["ill", "ill", "well"]
    with pytest.raises(InputError, match="do not sort"):
        listed(files, {"films.csv": rows + "fungal"})
