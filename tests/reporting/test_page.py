"""The page in a real browser, with its network switched off."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import orchestrator
from orchestrator.reporting import analysis, page
from tests.support import program

pytestmark = pytest.mark.outputs
PHONE = {"width": 390, "height": 844}


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def visit(browser):
    trouble, contexts = [], []

    def show(report, choices="", **options):
        contexts.append(browser.new_context(offline=True, **options))
        tab = contexts[-1].new_page()
        tab.on("console", lambda said: said.type == "error" and trouble.append(said.text))
        tab.on("pageerror", lambda error: trouble.append(error))
        local = ("file:", "data:", "blob:")
        tab.on("request", lambda r: r.url.startswith(local) or trouble.append(r.url))
        tab.goto(Path(report.page).as_uri() + choices)
        return tab

    yield show
    for context in contexts:
        context.close()
    assert trouble == []


@pytest.fixture(scope="module")
def report(finished_study, tmp_path_factory):
    return orchestrator.report(finished_study, tmp_path_factory.mktemp("report"))


def ids(tab):
    return tab.locator("#board tbody tr").evaluate_all("rows => rows.map(row => row.dataset.id)")


def saved(tab, control):
    tab.wait_for_timeout(120)  # Chromium allows ten downloads a second
    with tab.expect_download() as download:
        control.click()
    return download.value


def read_csv(download):
    return pd.read_csv(download.path(), dtype={"config_id": str})


def figure(tab, title):
    return tab.locator("figure", has=tab.locator("figcaption", has_text=title)).first


def traces(drawing):
    expect(drawing.locator(".main-svg").first).to_be_visible()
    lines = drawing.locator(".drawing").evaluate("node => node.data")
    return [line for line in lines if line["x"] != [None]]


def test_sort_filter_and_clear(visit, finished_study, tmp_path):
    report = orchestrator.report(finished_study, tmp_path, metric="log_loss")
    tab, board = visit(report), report.leaderboard
    tab.click("#more")
    assert ids(tab) == board.config_id.tolist()
    tab.get_by_role("button", name="kappa").click()
    by_kappa = board.round(6).sort_values("kappa", ascending=False, kind="stable")
    assert ids(tab) == by_kappa.config_id.tolist()
    tab.select_option("select[name=optimizer]", "sgd")
    tab.fill("#search", "test_vit")
    assert set(ids(tab)) == set(
        board.query("optimizer == 'sgd' and backbone == 'test_vit'").config_id
    )
    tab.click("#clear")
    assert ids(tab) == by_kappa.config_id.tolist()
    for status, rows in (("complete", board), ("tied", board[board.tied])):
        tab.select_option("select[name=status]", status)
        assert set(ids(tab)) == set(rows.config_id)
    assert 1 < board.tied.sum() < len(board)


def test_search_reads_settings(visit, report):
    tab, board = visit(report, "#rows=99"), report.leaderboard
    headline = report.summary["answer"][0].partition(" is ")[2].partition(" Its ")[0]
    for text, query in {
        headline: "index == 0",
        "lr 0.001": "lr == 0.001",
        "1e-2": "lr == 0.01",
        "0.001": "lr == 0.001",
        "learning rate: 0.01": "lr == 0.01",
        "c 4": "c == 4",
        "c 2": "c == 2",
        "ADAM, c=1 resnet": "optimizer == 'adam' and c == 1 and backbone == 'test_resnet'",
        board.config_id[5][:8]: "index == 5",
    }.items():
        tab.fill("#search", text)
        assert ids(tab) == board.query(query).config_id.tolist(), text


def test_the_address_keeps_every_choice(visit, report):
    tab, board = visit(report), report.leaderboard

    def state():
        controls = tab.locator("select, input").evaluate_all("all => all.map(one => one.value)")
        return ids(tab), controls, [line["name"] for line in traces(figure(tab, "ROC"))]

    states = [state()]
    for act in (
        lambda: tab.select_option("select[name=c]", "4"),
        lambda: tab.get_by_role("button", name="kappa").click(),
        lambda: tab.fill("#search", "sgd"),
        lambda: tab.select_option("#side-1", board.config_id[9]),
    ):
        act()
        assert state() not in states
        states.append(state())
    tab.reload()
    assert state() == states[-1]
    tab.goto("data:text/html,elsewhere")
    for earlier in reversed(states):
        tab.go_back()
        assert state() == earlier
    tab.get_by_role("link", name="Methods").click()
    linked = visit(report, "#" + tab.url.partition("#")[2] + "&c=9&sort=gone&b=gone")
    expect(linked.locator("#methods")).to_be_in_viewport()
    assert ids(linked) == states[0][0]


def test_any_row_is_laid_over_the_leader(visit, study, monkeypatch):
    monkeypatch.setattr(analysis, "DETAILED", 3)
    report = orchestrator.report(study)
    tab, pair = visit(report, "#rows=99"), report.leaderboard.iloc[[0, -1]]
    tab.locator("#board tbody tr").last.click()
    expect(tab.locator("#compare h2")).to_be_in_viewport()
    losses = {line["name"]: line["y"] for line in traces(figure(tab, "Learning curves"))}
    for row, side in zip(pair.itertuples(), tab.locator(".side").all(), strict=True):
        means = (
            report.history.query("config_id == @row.config_id").groupby("epoch").train_loss.mean()
        )
        assert losses[f"{row.configuration}: training loss"] == pytest.approx(
            means.tolist(), abs=6e-4
        )
        counts = report.confusion.query("config_id == @row.config_id and split == 'validation'")
        (cells,) = traces(side)
        assert [int(text.split("<")[0]) for text in cells["text"]] == counts["count"].tolist()
    files = [saved(tab, one) for one in tab.locator("#compare figure button").all()]
    assert len({file.suggested_filename for file in files}) == len(files) == 7
    drawings = [ElementTree.parse(file.path()).getroot() for file in files]
    assert not any(node.tag.endswith("image") for root in drawings for node in root.iter())
    assert all(name in "".join(drawings[0].itertext()) for name in pair.configuration)


def test_a_row_without_room_says_how_to_get_it(visit, study, monkeypatch):
    monkeypatch.setattr(page, "MOST_BYTES_OF_DATA", 0)
    last = (report := orchestrator.report(study)).leaderboard.config_id.iloc[-1]
    expect(visit(report, f"#b={last}").locator("#comparison")).to_contain_text(f"--config {last}")
    tab = visit(orchestrator.report(study, configs=[last]), f"#b={last}")
    assert len(traces(figure(tab, "Learning curves"))) == 4


def test_an_incomplete_row_is_flagged_with_its_folds(visit, study):
    next(study.glob("results/*")).unlink()
    report = orchestrator.open_study(study)
    last = report.leaderboard.config_id.iloc[-1]
    tab = visit(report, f"#b={last}")
    expect(tab.locator("#comparison .cautions")).to_contain_text("pending, 2 folds")
    table = tab.locator(".table", has_text="AUC by fold")
    scores = (
        read_csv(saved(tab, table.get_by_text("Save CSV"))).iloc[1].filter(like="fold").dropna()
    )
    own = report.folds[report.folds.config_id == last]
    assert scores.index.tolist() == [f"fold {fold}" for fold in own.fold]
    assert scores.tolist() == pytest.approx(own.auc.tolist(), abs=6e-4)


def test_every_table_saves_and_rows_copy_as_lines(visit, report):
    tab = visit(report, "#optimizer=adam")
    controls = tab.get_by_text("Save CSV").all()
    assert len(controls) == tab.locator("table").count() > 10
    board, *others = (read_csv(saved(tab, control)) for control in controls)
    expected = report.leaderboard.query("optimizer == 'adam'").reset_index()
    keys = ["configuration", "config_id", "lr", "auc", "auc_low", "kappa_high"]
    pd.testing.assert_frame_equal(board[keys], expected[keys], check_dtype=False, atol=1e-6)
    sealed = next(table for table in others if "config_id" in table)
    assert sealed.accuracy_low.tolist() == pytest.approx(
        report.table("held_out").accuracy_low.tolist()
    )
    copied = tab.locator("#board tbody").evaluate(
        "body => (getSelection().selectAllChildren(body), getSelection().toString())"
    )
    assert len(copied.strip().splitlines()) == len(expected)


@pytest.mark.parametrize("kind", ["finished_study", "findings_study"])
def test_a_phone_keeps_names_in_view_and_says_what_is_cut(visit, kind, request, tmp_path):
    report = orchestrator.report(request.getfixturevalue(kind), tmp_path)
    tab = visit(report, viewport=PHONE)
    assert tab.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    tab.locator("#leaderboard .scroll").evaluate("box => box.scrollLeft = 9999")
    name = tab.locator("#board tbody td").first
    expect(name).to_contain_text(report.leaderboard.configuration[0])
    assert 0 <= name.bounding_box()["x"] < 20
    expect(tab.locator("#leaderboard .overflows")).to_be_visible()
    cut = "all => all.filter(box => box.scrollWidth > box.clientWidth + 1).length"
    assert tab.locator(".scroll").evaluate_all(cut) == tab.locator(".overflows").count() > 3


def test_the_first_screen(visit, report):
    tab = visit(report, viewport={"width": 1280, "height": 720})
    expect(picture := figure(tab, "leading configurations")).to_be_in_viewport(ratio=1)
    expect(tab.get_by_text("On the sealed test set (")).to_be_in_viewport()
    (line,), best = traces(picture), report.leaderboard.iloc[0]
    assert line["x"][0] - line["error_x"]["arrayminus"][0] == pytest.approx(best.auc_low, abs=1e-5)
    expect(picture).to_contain_text("a model that sees only")
    (cells,) = traces(figure(tab, "The best AUC at each lr"))
    best_of = report.leaderboard.groupby(["backbone", "lr"]).auc.max()
    assert cells["text"][:4] == [f"{score:.3f}" for score in best_of]
    for line in traces(figure(tab, "with the other settings held at")):
        assert min(line["error_y"]["array"] + line["error_y"]["arrayminus"]) >= 0


def test_an_ensemble_has_no_empty_figure(visit, findings_study, tmp_path):
    report = orchestrator.report(findings_study, tmp_path)
    (ensemble,) = report.table("ensembles").config_id.unique()
    tab = visit(report, f"#a={ensemble}&b={ensemble}")
    expect(tab.locator("#comparison")).to_contain_text("no learning curves")
    expect(tab.locator("#comparison figure")).to_have_count(3)
    assert all(traces(one) for one in tab.locator("figure.plot").all())


def test_without_scripts(visit, report):
    tab = visit(report, java_script_enabled=False)
    expect(tab.locator("#leaderboard tbody tr:visible")).to_have_count(len(report.leaderboard))
    assert all(
        one.inner_text().count("\n") > 4 for one in tab.locator("section:visible").all()[:-1]
    )
    table = read_csv(saved(tab, tab.locator("#leaderboard a.save")))
    assert table.config_id.tolist() == report.leaderboard.config_id.tolist()


def test_in_a_notebook(visit, report, tmp_path):
    shutil.copytree(report.folder.uri, tmp_path / "copy")
    framed = orchestrator.report(tmp_path / "copy/predictions.parquet", tmp_path / "out")
    Path(framed.page).write_text(report._repr_html_())
    frame = visit(framed).frame_locator("iframe")
    frame.locator("select[name=c]").select_option("4")
    expect(frame.locator("#board tbody tr")).to_have_count(8)


def test_users_text_stays_text(visit, tmp_path):
    names = ["</script><img src=x onerror=alert(1)>", '=<b>%{x}</b> & "$a$", é']
    scores = np.random.default_rng(0).dirichlet([1, 1], 40)
    table = pd.DataFrame(scores, columns=[f"p_{name}" for name in names])
    table.assign(label=names * 20, config_id=np.repeat(names, 20)).to_csv(
        tmp_path / "t.csv", index=False
    )
    tab = visit(orchestrator.report(tmp_path / "t.csv", tmp_path / "out"))
    assert sorted(text[3:] for text in tab.locator("#board td button").all_inner_texts()) == names
    expect(tab.locator(".legendtext").first).to_be_visible()
    assert set(tab.locator(".legendtext").all_text_contents()) == set(names)
    assert tab.locator("img").count() == 0
    tab.set_viewport_size(PHONE)
    assert tab.locator("#board td").first.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    for control in (tab.locator("#save-board"), tab.locator("#data .save")):
        assert sorted(read_csv(saved(tab, control)).iloc[:2, 0]) == ["'" + names[1], names[0]]
