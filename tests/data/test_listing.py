"""Small fixtures in the shapes that public sets ship in. Listing opens no image."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator import InputError
from orchestrator.data.classes import choose_focus
from orchestrator.data.listing import list_images
from orchestrator.sweep.schema import Data


@pytest.fixture
def listed(tmp_path):
    def read(files, manifest=None, name="list.csv", **data):
        for file in files.split() if isinstance(files, str) else files:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).write_bytes(b"x")
        if manifest is not None:
            (tmp_path / name).write_bytes(
                manifest.encode() if isinstance(manifest, str) else manifest
            )
        data = data if "sources" in data else {"path": "." if manifest is None else name} | data
        read.last = listing = list_images(Data(**data), str(tmp_path))
        images = listing.images.fillna("")
        return dict(
            zip(images.image, zip(images.label, images.named_patient, strict=True), strict=True)
        )

    return read


def reasons(listed):
    return dict(listed.last.exclusions.to_numpy())


def test_radiography_database(listed):
    found = listed(
        "set/COVID/images/a.png set/COVID/masks/a.png set/Normal/images/b.png set/COVID.xlsx"
    )
    assert found == {
        "set/COVID/images/a.png": ("COVID", ""),
        "set/Normal/images/b.png": ("Normal", ""),
    }
    assert reasons(listed) == {
        "set/COVID/masks/a.png": "segmentation mask",
        "set/COVID.xlsx": "not an image file",
    }


def test_kermany(listed):
    names = [
        "train/NORMAL/IM-0115-0001.jpeg",
        "train/PNEUMONIA/person1_bacteria_2.jpeg",
        "test/PNEUMONIA/person1_virus_6.jpeg",
    ]
    files = [
        f"{top}/{name}"
        for top in ("chest_xray", "chest_xray/chest_xray", "__MACOSX")
        for name in names
    ]
    assert sorted(listed(files).values()) == [
        ("NORMAL", "train/IM-0115"),
        ("PNEUMONIA", "test/person1"),
        ("PNEUMONIA", "train/person1"),
    ]
    assert listed.last.images.given_split.tolist() == ["test", "train", "train"]
    assert len(reasons(listed)) == 6
    by_cause = listed([], label_pattern="(?:NORMAL|bacteria|virus)")
    assert sorted(label for label, _ in by_cause.values()) == ["NORMAL", "bacteria", "virus"]


def test_cohen(listed):
    rows = (
        "patientid,finding,view,modality,folder,filename\n2,Pneumonia/Viral/COVID-19 "
        ",PA,X-ray,images,a.jpg\n"
    )
    rows += "3,Pneumonia/Bacterial,AP,X-ray,images,b.jpg\n"
    rows += "3,Pneumonia,L,X-ray,images,c.jpg\n4,todo,PA,X-ray,images,d.jpg\n"
    classes = {"covid": "Pneumonia/Viral/COVID-19", "other": "Pneumonia*"}
    found = listed(
        [f"images/{n}.jpg" for n in "abcd"], rows, classes=classes, where={"view": ["PA", "AP"]}
    )
    assert found == {"images/a.jpg": ("covid", "2"), "images/b.jpg": ("other", "3")}
    assert len(reasons(listed)) == 2


def test_covidx(listed):
    found = listed(
        "train/a.png train/b.jpg", "COVID 12 a.png positive sirm\n7 b.jpg negative\n", "train.txt"
    )
    assert found == {"train/a.png": ("positive", "COVID 12"), "train/b.jpg": ("negative", "7")}


def test_rsna(listed):
    rows = (
        "patientId,class\np1,Lung Opacity\np1,Lung Opacity\np2,Normal\np3,No Lung Opacity / "
        "Not Normal\n"
    )
    found = listed(
        "s/p1.dcm s/p2.dcm s/p3.dcm",
        rows,
        columns={"image": "patientId"},
        classes=["Lung Opacity", "Normal"],
    )
    assert found == {"s/p1.dcm": ("Lung Opacity", "p1"), "s/p2.dcm": ("Normal", "p2")}


def test_nih_never_picks_one_of_two_labels(listed):
    rows = (
        "Image Index,Finding Labels,Patient ID\na.png,Edema|Mass,1\nb.png,No "
        "Finding,2\nc.png,Mass|Hernia,2\n"
    )
    classes = ["Edema", "Mass", "No Finding"]
    with pytest.raises(InputError, match=r"a.png: Edema, Mass"):
        listed("1/a.png 1/b.png 2/c.png", rows, classes=classes)
    found = listed([], rows, classes=classes, ambiguous="skip")
    assert found == {"1/b.png": ("No Finding", "2"), "2/c.png": ("Mass", "2")}


def test_chexpert(listed):
    files = [f"train/patient0000{n}/study1/view1.jpg" for n in (1, 2, 3)]
    marks = ("1.0,", "0.0,1.0", "1.0,-1.0")
    rows = "Path,No Finding,Edema\n" + "".join(
        f"CheXpert-v1.0/{f},{m}\n" for f, m in zip(files, marks, strict=True)
    )
    found = listed(files, rows, columns={"label": ["No Finding", "Edema"]})
    assert list(found.values()) == [("No Finding", "patient00001"), ("Edema", "patient00002")]
    assert "uncertain" in reasons(listed)[files[2]]


def test_a_small_collection_and_a_hospital_export_combine(listed):
    rows = "id;Label\n7;Lésion\n008;\n".encode("cp1252")
    sources = [
        {"path": "small/list.csv", "name": "small"},
        {"path": "pacs", "label": "well", "patient": r"P(\d+)/"},
    ]
    found = listed(
        "small/007.png small/008.png pacs/P4/IM1 pacs/P4/1.2.840.5",
        rows,
        "small/list.csv",
        sources=sources,
    )
    assert found == {
        "pacs/P4/1.2.840.5": ("well", "4"),
        "pacs/P4/IM1": ("well", "4"),
        "small/007.png": ("Lésion", ""),
    }
    assert listed.last.images["column.source"].tolist() == ["pacs", "pacs", "small"]
    assert reasons(listed) == {"small/008.png": "no label"}


def test_nih_names_give_the_patient(listed):
    found = listed("a/00002339_011.png b/1-s2.0-12345678_123.png")
    assert list(found.values()) == [("a", "00002339"), ("b", "")]


ROWS = [
    ["image", "label", "patient"],
    ["x/007.png", "Lésion, grave", "024e7871"],
    ["x/b c.png", "well", "007"],
]
EXPECTED = {image: (label, patient) for image, label, patient in ROWS[1:]}


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    header=st.sampled_from([ROWS[0], ["File Name", "CLASS", "Patient ID"]]),
    above=st.sampled_from([[], [["Images of 2020"], []], [["image", "", ""]]]),
    path=st.sampled_from(
        [str, lambda p: p.replace("/", "\\"), lambda p: p[:-4], lambda p: f"C:\\d\\{p}"]
    ),
    space=st.sampled_from(["", " "]),
    order=st.permutations([0, 1, 2]),
)
def test_a_manifest_as_people_save_it(
    listed, delimiter, encoding, ending, header, above, path, space, order
):
    text = io.StringIO()
    rows = [header, *([path(image), *rest] for image, *rest in ROWS[1:])]
    rows = [[f"{space}{row[i]}{space}" for i in order] for row in rows]
    csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows(
        [*above, *rows[:2], [], rows[2]]
    )
    assert listed(EXPECTED, text.getvalue().encode(encoding)) == EXPECTED


@pytest.mark.parametrize("name", ["list.xlsx", "list.parquet"])
def test_excel_and_parquet(listed, name):
    table, content = pd.DataFrame(ROWS[1:], columns=ROWS[0]), io.BytesIO()
    table.to_parquet(content) if "parquet" in name else table.to_excel(
        content, startrow=2, index=False
    )
    assert listed(EXPECTED, content.getvalue(), name) == EXPECTED


@pytest.mark.parametrize(
    ("rows", "data", "words"),
    [
        ("image,label,class\na.png,1,2\n", {}, "data.columns.label"),
        ("image,label\na,1\n", {}, "could be any"),
        ("image,label\nx/a.png,1,2\n", {}, "row 2"),
        ("picture,label\na.png,1\n", {}, "data.columns"),
        ("image,label\nx/a.png,covid\n", {"classes": ["covd"]}, "Did you mean 'covid'"),
        ("image,label,subject\nx/a.png,1,1\n", {"patient": "subjct"}, "Did you mean 'subject'"),
    ],
)
def test_what_is_ambiguous_is_refused(listed, rows, data, words):
    with pytest.raises(InputError, match=words):
        listed("x/a.png y/a.png", rows, **data)


def test_the_focus_is_the_covid_class_or_else_the_rarest():
    assert choose_focus({"Non-COVID": 1, "COVID-19": 5, "well": 2}, None) == "COVID-19"
    assert choose_focus({"a": 3, "b": 2}, None) == "b"


def test_folders_that_are_not_classes_are_not_taken_for_them(listed):
    with pytest.raises(InputError, match=r"Data_Entry\.csv"):
        listed("images_001/images/a.png images_002/images/b.png Data_Entry.csv BBox.csv")


def test_masks_and_dates_are_not_images_and_patients(listed):
    found = listed(["a/lung masks/x.png", "a/20200315_001.png", "b/ManualMask/y.png", "b/y.png"])
    assert found == {"a/20200315_001.png": ("a", ""), "b/y.png": ("b", "")}


def test_rows_never_vanish_into_a_quote_or_another_sheet(listed):
    with pytest.raises(InputError, match="quote"):
        listed("a.png b.png", 'image,label,notes\na.png,1,"odd\nb.png,2,\n')
    for rows in ('a.png,1,"odd\nb.png,2', 'a.png,1,"odd\nb.png,2,\nc.png,3,"odd'):
        with pytest.raises(InputError, match="quote"):
            listed([], f"image,label,notes\n{rows}")
    with pd.ExcelWriter(content := io.BytesIO()) as book:
        for sheet in ("train", "test"):
            pd.DataFrame({"image": ["a.png"], "label": [1]}).to_excel(book, sheet_name=sheet)
    with pytest.raises(InputError, match="several sheets"):
        listed([], content.getvalue(), "list.xlsx")


@pytest.mark.parametrize(
    "files",
    [
        "train_set/covid/a.png test_set/well/b.png",
        "Training_Data/covid/a.png eval/well/b.png",
        "set/covid/a.png set/well/b.png set/set/covid/a.png set/set/well/b.png",
        "covid/a.png well/b.png set/covid/a.png set/well/b.png",
        "set/covid/a.png set/well/b.png set/preview.png",
        "covid/a.png covid/a_mask.png well/b.png",
    ],
)
def test_the_classes_are_found_however_the_folders_are_wrapped(listed, files):
    assert sorted(label for label, _ in listed(files).values()) == ["covid", "well"]


def test_a_folders_metadata_gives_labels_or_patients(listed):
    files = "covid/a.png well/b.png docs/c.png"
    found = listed(files, "file,finding\na.png,x\nb.png,y", "metadata.csv", path=".")
    assert found == {"covid/a.png": ("x", ""), "well/b.png": ("y", "")}
    assert reasons(listed) == {"docs/c.png": "not in the manifest"}
    found = listed(files, "file,Patient No\na.png,7\nb.png,Unknown", "metadata.csv", path=".")
    assert list(found.values()) == [("covid", "7"), ("docs", ""), ("well", "")]


def test_a_pattern_never_picks_one_of_two_labels(listed):
    with pytest.raises(InputError, match="covid, normal"):
        listed("covid_set/normal/a.png", label_pattern="(covid|normal)")


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        ("image,label\na,+\nb,-\nc,NA", ["+", "-"]),
        ("image,label\na,1\nb,-1", ["1", "-1"]),
        ("ID,Study 12\nimage,label\na,x\nb,y", ["x", "y"]),
        ('image,label,note\na,x,"two\nsmall, round, dense"\nb,y,', ["x", "y"]),
    ],
)
def test_labels_are_read_as_meant(listed, rows, labels):
    assert [label for label, _ in listed("a.png b.png c.png", rows).values()] == labels


def test_parquet_with_an_index_and_lists_of_labels(listed):
    table = pd.DataFrame({"image": ["a", "b"], "label": [["x"], ["y", "z"]]}).set_index("image")
    found = listed("a.png b.png", table.to_parquet(), "list.parquet", classes=["x", "y"])
    assert found == {"a.png": ("x", ""), "b.png": ("y", "")}


def test_a_missing_file_is_not_replaced_by_a_namesake(listed):
    assert list(listed("1.png normal/2.png", "image,label\nnormal/1.png,x")) == ["normal/1.png"]


def test_minus_one_is_never_guessed_at(listed):
    rows = "image,label\na,1.0\nb,0.0\nc,-1.0\nd,NA"
    with pytest.raises(InputError, match="uncertain"):
        listed("a.png b.png c.png d.png", rows)
    assert len(listed([], rows, classes=[0, 1])) == 2
    assert len(listed([], rows, classes=[-1, 0, 1])) == 3


def test_split_folders_count_under_a_wrapper_and_beside_metadata(listed):
    files = "test_data/train/x/a.png test_data/test/y/b.png"
    listed(files, "file,finding\na.png,x\nb.png,y", "metadata.csv", path=".")
    assert listed.last.images.given_split.tolist() == ["test", "train"]
    listed(files, "file,sex\na.png,F\nb.png,M", "metadata.csv", path=".")
    assert listed.last.images["column.sex"].tolist() == ["M", "F"]


def test_a_nested_copy_is_found_when_one_file_differs(listed):
    names = [f"train/{label}/{number}.png" for label in "ab" for number in range(6)]
    found = listed([*names[1:], *(f"chest_xray/{name}" for name in names)])
    assert sorted(found) == names[1:]
