"""`report --paper`, compiled by a real LaTeX."""

import re
import subprocess

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import orchestrator
from orchestrator import InputError
from tests.support import program

pytestmark = pytest.mark.outputs


def typeset(folder):
    """Returns the document's text."""
    latex = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape"]
    done = subprocess.run([*latex, "main"], cwd=folder, capture_output=True, errors="replace")
    assert done.returncode == 0 and "too large" not in done.stdout, done.stdout[-2000:]
    return subprocess.check_output([program("pdftotext"), "main.pdf", "-"], cwd=folder, text=True)


@pytest.mark.parametrize("kind", ["finished_study", "findings_study"])
def test_a_study_becomes_a_paper(kind, request, tmp_path):
    report = orchestrator.report(study := request.getfixturevalue(kind), tmp_path, paper=True)
    folder, board = tmp_path / "paper", report.leaderboard
    saved = pd.read_csv(folder / "leaderboard.csv", dtype={"config_id": str})
    keys = ["config_id", "auc", "auc_low", "auc_high"]
    pd.testing.assert_frame_equal(saved[keys], board[keys], check_dtype=False)

    scored = report.predictions.drop_duplicates("image").groupby("split")
    data = pd.read_csv(folder / "data.csv", index_col=0)
    flow = subprocess.check_output([program("pdftotext"), folder / "flow.pdf", "-"], text=True)
    for split, title in (("validation", "held-out folds"), ("test", "sealed test set")):
        rows = scored.get_group(split)
        counts = rows.label.value_counts() if "label" in rows else rows.filter(like="y_").sum()
        expected = [*counts.sort_index(), len(rows)]
        assert data[f"{title}: images"].tolist() == expected
        assert data[f"{title}: patients"].iloc[-1] == rows.patient.nunique()
        assert f"{len(rows)} images\n{rows.patient.nunique()} patients" in flow

    figures = sorted(folder.glob("*.png"))
    assert {"roc", "flow", "space", "leaders-auc"} <= {file.stem for file in figures}
    for file in figures:
        picture, vector = Image.open(file), file.with_suffix(".pdf").read_bytes()
        assert picture.info["dpi"] == pytest.approx((300, 300), abs=0.01)
        assert round(picture.width / 300 * 25.4) in (89, 183)
        assert b"/Subtype /Image" not in vector and b"/Type3" not in vector
    assert f"{board.auc[0]:.3f}" in typeset(folder)
    text = "".join(
        file.read_text() for end in ("csv", "tex", "txt") for file in folder.glob(f"*.{end}")
    )
    assert not re.search(r"patient0\d+|s0p\d+", text) and str(study.parent) not in text


def test_users_text_stays_text_and_users_files_stay(tmp_path):
    names = [r"[a] 5% & $x_1$ #\input{gone}~^", "=β ≥ 65 <é>"]
    scores = np.random.default_rng(0).dirichlet([1, 1], 80)
    table = pd.DataFrame(scores, columns=[f"p_{name}" for name in names])
    table = table.assign(
        label=names * 40, config_id=np.repeat(names, 40), ward=np.arange(80) // 2 % 2
    )
    table.to_csv(file := tmp_path / "t.csv", index=False)
    (folder := tmp_path / "out/paper").mkdir(parents=True)
    (folder / "main.tex").write_text("mine")
    with pytest.raises(InputError, match=r"main\.tex"):
        orchestrator.report(file, folder.parent, paper=True)
    (folder / "main.tex").rename(folder / "mine.tex")
    orchestrator.report(file, folder.parent, paper=True, subgroups=["ward"])
    assert "5% & $x" in typeset(folder) and (folder / "by-ward.csv").exists()
    assert set(pd.read_csv(folder / "leaderboard.csv").config_id) == {names[0], f"'{names[1]}"}
    orchestrator.report(file, folder.parent, paper=True)
    assert not (folder / "by-ward.csv").exists() and (folder / "mine.tex").read_text() == "mine"
