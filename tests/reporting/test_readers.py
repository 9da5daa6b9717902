"""People against a model, sources that overlap in part, and labels in doubt."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

import orchestrator
from orchestrator import InputError
from orchestrator.stats import paired, resampling

FILMS = 400


def predictions(strength=0.85, seed=0):
    """At the usual strength the model is right about four times in five."""
    sick = np.arange(FILMS) % 2
    p = 1 / (
        1 + np.exp(-(strength * (2 * sick - 1) + np.random.default_rng(seed).normal(size=FILMS)))
    )
    label, image = np.where(sick, "sick", "well"), [f"scans/f{n:03}.png" for n in range(FILMS)]
    table = pd.DataFrame({"image": image, "label": label, "p_sick": p, "p_well": 1 - p})
    return table.assign(fold=np.arange(FILMS) // 2 % 4)


@pytest.fixture
def report(tmp_path):
    def make(*others, readers=None, model=None, **options):
        tables = {"model": predictions() if model is None else model}
        tables |= {f"other{n}": table for n, table in enumerate(others)}
        for name, table in (tables | {"readers": readers}).items():
            table is None or table.to_csv(tmp_path / f"{name}.csv", index=False)
        file = None if readers is None else tmp_path / "readers.csv"
        sources = [tmp_path / f"{name}.csv" for name in tables]
        return orchestrator.report(sources, tmp_path / "out", readers=file, **options)

    return make


@pytest.fixture
def calls():
    """Of 300 of the films, 86% are read rightly."""
    table = predictions().iloc[100:]
    wrong = np.random.default_rng(1).permutation(300) < 42
    return table[["image"]].assign(
        reader="Ann", call=np.where((table.label == "sick") ^ wrong, "sick", "well")
    )


def test_a_reader_is_paired_on_the_films_that_both_read(report, calls):
    unknown = pd.DataFrame({"image": ["elsewhere/f100.png"], "reader": "Ann", "call": "sick"})
    made = report(readers=pd.concat([calls, unknown]))
    both = calls.merge(predictions())
    reader, model = both.call == both.label, (both.p_sick > 0.5) == (both.label == "sick")
    rows = made.table("readers").fillna({"label": ""}).set_index(["label", "measure"])
    for key, films in {
        ("", "accuracy"): both.label != "",
        ("sick", "sensitivity"): both.label == "sick",
        ("sick", "specificity"): both.label == "well",
    }.items():
        ahead, behind = (reader & ~model)[films].sum(), (model & ~reader)[films].sum()
        expected = (
            films.sum(),
            reader[films].mean(),
            model[films].mean(),
            binomtest(ahead, ahead + behind).pvalue,
        )
        assert rows.loc[key, ["images", "score", "model", "p"]].tolist() == pytest.approx(expected)
    assert "Ann has an accuracy of 0.860" in " ".join(made.summary["answer"])
    assert any("1 film that Ann read" in text for text in made.summary["cautions"])
    assert set(made.table("reader_roc").images) == {300}


@pytest.mark.parametrize(
    "shape",
    [
        lambda t: t.rename(
            columns={"call": "Label", "reader": "Radiologist", "image": "File name"}
        ),
        lambda t: t.assign(image=t.image.str[6:-4], call=t.call.str.upper(), label="well"),
        lambda t: t.assign(image="C:\\data\\" + t.image.str.replace("/", "\\")),
        lambda t: (
            predictions()[["image", "label"]]
            .merge(t, how="left")
            .drop(columns="reader")
            .rename(columns={"call": "Ann"})
        ),
        lambda t: t.assign(y_sick=t.call == "sick", well=(t.call == "well") * 1).drop(
            columns="call"
        ),
        lambda t: pd.concat([t, t.head()]),
    ],
)
def test_the_ways_to_write_readings_agree(report, calls, shape):
    pd.testing.assert_frame_equal(
        *(report(readers=t).table("readers") for t in (calls, shape(calls)))
    )


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (
            lambda t: t.replace({"call": {"sick": "sik"}}),
            r"row \d+: there is no class 'sik'. Did you",
        ),
        (lambda t: t.assign(image="x" + t.image), "names no film.*scans/f000.png"),
        (lambda t: pd.concat([t, t.head(9).assign(call="well")]), "two different labels"),
        (lambda t: t.drop(columns="call"), "one column `call`"),
        (lambda t: t.drop(columns="image"), "`image`"),
        (lambda t: t.assign(reader=""), "names no reader"),
    ],
)
def test_bad_readings_are_refused(report, calls, spoil, words, tmp_path):
    with pytest.raises(InputError, match=words):
        report(readers=spoil(calls))
    assert not (tmp_path / "out").exists()


def test_a_name_that_fits_two_films_is_refused(report, calls):
    model = predictions().replace({"image": {"scans/f000.png": "more/f100.png"}})
    assert len(report(readers=calls, model=model).table("readers")) == 5
    with pytest.raises(InputError, match="any of 2"):
        report(readers=calls.assign(image=calls.image.str[6:]), model=model)


def test_findings_are_read_from_lists_or_columns(findings_study, tmp_path):
    own = orchestrator.open_study(findings_study)
    films = own.predictions.query("config_id == @own.summary['leader']")
    marks = films.filter(like="y_").fillna(0).astype(int)
    listed = marks.apply(
        lambda row: ", ".join(c[2:] for c in row.index[row == 1]) or "No Finding", axis=1
    )
    tables = []
    for table in (marks, listed.to_frame("label")):
        table.assign(image=films.image).to_csv(tmp_path / "ann.csv", index=False)
        made = orchestrator.report(findings_study, tmp_path / "out", readers=tmp_path / "ann.csv")
        tables.append(made.table("readers"))
    pd.testing.assert_frame_equal(*tables)
    found = tables[0].query("measure == 'sensitivity'").merge(own.classes)
    assert set(found.split) == {"validation", "test"} and (found.score == 1).all()
    assert found.model.tolist() == pytest.approx(found.recall.tolist())


def test_hard_labels_are_not_ranked_by_auc(report, calls):
    table = calls.merge(predictions())
    table = table.assign(p_sick=(table.call == "sick") * 1, p_well=(table.call == "well") * 1)
    made = report(table)
    answer, row = " ".join(made.summary["answer"]), made.leaderboard.iloc[1]
    assert "worse" not in answer and "other0 has an accuracy of 0.860" in answer
    assert np.isnan(row.auc) and row.accuracy == 0.86 and len(made.comparisons) == 1
    assert report(table, metric="accuracy").summary["leader"] == "other0"
    tests = made.table("readers")
    assert tests.p_adjusted.min() == pytest.approx(3 * tests.p.min())
    strangers = report(table.assign(image=np.random.default_rng(0).permutation(table.image)))
    assert strangers.table("readers").empty and "no image" in str(strangers.summary["cautions"])


def test_patients_with_several_films_count_once():
    leads = np.array([3, 1, -1, 2, 0, 1, -2, 4])
    groups, gaps = (
        np.repeat(np.arange(8), 4),
        np.sign(leads).repeat(4) * (np.tile(np.arange(4), 8) < abs(leads).repeat(4)),
    )
    totals = np.array(list(product([-1, 1], repeat=8))) @ leads
    assert paired.compare(gaps > 0, gaps < 0, groups).p == pytest.approx(
        np.mean(abs(totals) >= leads.sum())
    )
    assert np.isnan(paired.compare(gaps > 0, gaps < 0, groups // 2).p)
    assert paired.holm(np.array([0.04, np.nan, 0.01, 0.03])) == pytest.approx(
        [0.06, np.nan, 0.03, 0.06], nan_ok=True
    )


@pytest.mark.parametrize("accuracy", [0.7, 0.9])
def test_the_paired_interval_and_test_keep_their_word(accuracy):
    random, groups = np.random.default_rng(0), np.repeat(np.arange(30), np.arange(30) % 4 + 1)
    draws = ((random.random((2, 30)) < [[accuracy], [0.7]])[:, groups] for _ in range(1000))
    found = pd.DataFrame(paired.compare(*right, groups) for right in draws)
    covered = (found.difference_low <= accuracy - 0.7) & (accuracy - 0.7 <= found.difference_high)
    assert 0.93 < covered.mean() < 0.99
    assert ((found.p < 0.05).mean() < 0.05) == (accuracy == 0.7)


def test_sources_are_paired_on_what_they_share(report, monkeypatch):
    monkeypatch.setattr(
        resampling, "IMAGES_WITH_MOST_RESAMPLES", 200
    )  # so that their numbers differ
    weaker = predictions(0.75).iloc[150:].drop(columns="fold")
    weaker = pd.concat(
        [weaker, predictions(0).head(30).drop(columns="fold").replace("scans", "more", regex=True)]
    )
    made = report(weaker)
    row, folds = made.comparisons.iloc[1], predictions().fold[150:]
    aucs = [
        np.mean(
            [roc_auc_score(f.label == "sick", f.p_sick) for _, f in t.iloc[150:].groupby(folds)]
        )
        for t in (predictions(), predictions(0.75))
    ]
    assert (row.paired, row.shared_images, row.tied) == (True, 250, False)
    assert row.difference == pytest.approx(aucs[1] - aucs[0])
    assert row.difference_high - row.difference_low < 0.03
    strangers = weaker.assign(image=np.random.default_rng(0).permutation(weaker.image))
    for other in (
        strangers,
        weaker.assign(image=weaker.image.where(np.arange(280) < 20, "x" + weaker.image)),
    ):
        assert not report(other).comparisons.paired.all()


def test_a_leader_that_only_had_easier_images_is_not_called_better(report):
    table = predictions(0.6)
    easy = table[(table.p_sick > 0.45) == (table.label == "sick")].index.union(table.index[:60])
    made = report(table.loc[easy], model=predictions())
    answer = " ".join(made.summary["answer"])
    assert made.summary["leader"] == "other0" and made.comparisons.tied.all()
    assert "runner-up leads" in answer and not re.search("worse|cannot tell", answer)
    assert any("measurably behind model" in text for text in made.summary["cautions"])


def test_swapped_labels_are_the_suspects(report, tmp_path):
    table, swapped = predictions(5), [5, 50, 333]
    table.loc[swapped, "label"] = ["well", "sick", "well"]
    found = report(model=table).table("suspects")
    assert set(found.image) == set(table.image[swapped]) and (found.label != found.predicted).all()
    page = (tmp_path / "out/index.html").read_text()
    assert "labels of 3 images" in page and "f005" not in page
    assert report(model=predictions(0)).table("suspects").empty


def test_a_rare_finding_is_not_suspect_for_being_rare(report):
    rare = np.arange(FILMS) % 20 == 0
    logits = -7 + 5 * rare + np.random.default_rng(0).normal(0, 0.5, FILMS)
    table = predictions()[["image", "fold"]].assign(
        y_mass=rare * 1, p_mass=1 / (1 + np.exp(-logits))
    )
    table.loc[[0, 1], "y_mass"] = [0, 1]
    assert set(report(model=table).table("suspects").image) == set(table.image[:2])


def test_right_labels_of_a_rare_finding_are_seldom_suspect(report):
    random = np.random.default_rng(0)
    p = 1 / (1 + np.exp(-random.normal(-5, 1.6, 5000)))
    table = pd.DataFrame({"y_mass": (random.random(5000) < p) * 1, "p_mass": p})
    assert len(report(model=table).table("suspects")) < 5


def test_many_numbers_are_binned(report):
    ages = np.arange(FILMS) % 80 + 10
    table = predictions().assign(Age=["", *(f"{age:03}Y" for age in ages[1:])], site_id=ages // 4)
    rows = report(model=table, subgroups=["age", "site id"]).table("subgroups")
    bands = rows[rows.column == "age"].set_index("value")
    assert list(bands.index) == [
        "under 30",
        "30 to under 50",
        "50 to under 70",
        "70 and over",
        "not given",
    ]
    old = table[ages >= 70]
    assert bands.accuracy["70 and over"] == ((old.p_sick > 0.5) == (old.label == "sick")).mean()
    assert (rows.column == "site id").sum() == table.site_id.nunique()
    table = table.assign(
        lactic_acid=[f"{1234 + 7 * n:,}" for n in range(FILMS)], born=19500101 + ages
    )
    rows = report(model=table, subgroups=["lactic_acid"]).table("subgroups")
    assert rows.value.tolist()[::3] == ["under 1900", "3300 and over"]
    with pytest.raises(InputError, match="over 50 values"):
        report(model=table, subgroups=["born"])
