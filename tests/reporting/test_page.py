"""The page in a real browser, with its network switched off."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import orchestrator
from tests.support import program


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def visit(browser):
    page, trouble = browser.new_context(offline=True).new_page(), []
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on(
        "request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or trouble.append(r.url)
    )

    def show(report):
        page.goto(Path(report.page).as_uri())
        return page

    yield show
    assert trouble == []


def test_sort_filter_compare_and_save(visit, finished_study):
    report = orchestrator.open_study(finished_study)
    page, board = visit(report), report.leaderboard

    def ids():
        return page.locator("#board tbody td:last-child small").all_inner_texts()

    assert page.locator("#board th").all_inner_texts()[:6] == [
        "rank",
        "backbone",
        "optimizer",
        "lr",
        "c",
        "AUC",
    ]
    page.click("#more")
    assert ids() == board.config_id.tolist()
    page.get_by_role("button", name="kappa").click()
    assert (
        ids()
        == board.round(6).sort_values("kappa", ascending=False, kind="stable").config_id.tolist()
    )
    page.select_option("select[name=optimizer]", "sgd")
    page.fill("#search", "test_vit")
    assert set(ids()) == set(board.query("optimizer == 'sgd' and backbone == 'test_vit'").config_id)

    page.select_option("#side-1", board.config_id[15])
    side = page.locator(".side").nth(1)
    expect(side.locator(".js-plotly-plot")).to_have_count(5)
    cells = side.locator(".heatmap-label text").evaluate_all(
        "all => all.map(t => t.dataset.unformatted)"
    )
    counts = report.confusion.query("config_id == @board.config_id[15] and split == 'validation'")[
        "count"
    ]
    assert sorted(int(cell.split("<")[0]) for cell in cells) == sorted(counts)
    with page.expect_download() as download:
        side.get_by_role("button", name="Save SVG").nth(1).click()
    assert "false-positive rate" in "".join(
        ElementTree.parse(download.value.path()).getroot().itertext()
    )


def test_users_text_stays_text(visit, tmp_path):
    names = ["</script><img src=x onerror=alert(1)>", "<b>%{x}</b> & $a$"]
    scores = np.random.default_rng(0).dirichlet([1, 1], 40)
    table = pd.DataFrame(scores, columns=[f"p_{name}" for name in names])
    table.assign(label=names * 20, config_id=np.repeat(names, 20)).to_csv(
        tmp_path / "t.csv", index=False
    )
    page = visit(orchestrator.report(tmp_path / "t.csv", tmp_path / "out"))
    assert sorted(page.locator("#board tbody td:nth-child(2)").all_inner_texts()) == names
    expect(page.locator(".legendtext").first).to_be_visible()
    assert set(page.locator(".legendtext").all_text_contents()) == set(names)
    assert page.locator("img").count() == 0
