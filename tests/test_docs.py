import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main

import orchestrator
from orchestrator import cli
from orchestrator.data.phantoms import make_phantoms
from orchestrator.sweep import load, schema
from orchestrator.sweep.configuration import Augmentation, Head, Phase
from orchestrator.sweep.load import load_sweep
from orchestrator.sweep.overrides import apply_overrides
from orchestrator.sweep.schema import Sweep
from orchestrator.sweep.yaml_text import parse_yaml
from tests.support import tiny_sweep

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CLUSTER = ROOT / "docs/cluster.md"
TEXT = "\n".join(page.read_text() for page in PAGES)


def examples(language, text=TEXT):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def test_the_sweep_examples_load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts.py").touch()
    assert len(examples("yaml")) > 5
    for text in examples("yaml"):
        written = parse_yaml(text, "example")
        assert load_sweep(written, None if "data" in written else "xrays").known_configurations


def calls(text):
    lines = "".join(examples("sh", text)).replace("\\\n", "").splitlines()
    ours = (line for line in lines if line.startswith("orchestrator "))
    return [shlex.split(line, comments=True)[1:] for line in ours]


def test_the_cluster_examples_parse():
    """tests/execution runs these commands on a cluster of its own."""
    for name, *arguments in calls(CLUSTER.read_text()):
        given = typer.main.get_command(cli.app).commands[name].make_context(name, arguments).params
        assert given.get("out", given.get("study")) == "s3://bucket/study"


def lay_out_files(phantoms, text):
    """What a page's examples take for granted."""
    names = ["Covid-19", "No_findings", "Pneumonia"]
    if "bacterial" in text:
        names = ["covid", "normal", "bacterial", "viral"]
    files = sorted(phantoms.glob("*/*.png"))
    for number, file in enumerate(files):
        Path("xrays", label := names[number * len(names) // len(files)]).mkdir(0o777, True, True)
        shutil.copy(file, Path("xrays", label))
    unseen = min(make_phantoms(Path("unseen"), patients=3, size=64, seed=1).glob("*/*.png"))
    for file in ("new-xrays/film.png", "other-hospital/film.png"):
        Path(file).parent.mkdir()
        shutil.copy(unseen, file)
    Path("other-hospital/manifest.csv").write_text(f"image,label\nfilm.png,{names[0]}")
    for name, content in re.findall(r"```\w+\n# (\w+\.(?:py|yaml))\n(.*?)```", text, re.S):
        Path(name).write_text(content)
    if calls(text)[0][0] in ("evaluate", "report"):
        report = orchestrator.run(tiny_sweep("xrays"), "study-a")
        report.predictions.to_csv("theirs.csv", index=False)
        calls_of = report.predictions.drop_duplicates("image")[["image", "label"]]
        calls_of.assign(reader="A").to_csv("readers.csv", index=False)
        for copy in ("study", "study-b"):
            shutil.copytree("study-a", copy)


def shrunk(sweep, data=None, overrides=()):
    written = load_sweep(sweep, data, overrides)
    small = tiny_sweep("")["training"] | {"epochs": 1, "lr": 1e-3, "schedule": "constant"}
    settings = {f"training.{key}": value for key, value in small.items()}
    settings |= {"training.head.hidden": [4], "training.then": [], "validation.folds": 3}
    return Sweep(apply_overrides(written.written, None, settings), written.base)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if calls(p.read_text()) and p != CLUSTER], ids=lambda page: page.stem
)
def test_the_examples_run(page, phantoms, tmp_path, monkeypatch, capsys, here):
    """As they are written, but with each sweep shrunk once it has loaded."""
    monkeypatch.chdir(tmp_path)
    lay_out_files(phantoms, text := page.read_text())
    monkeypatch.setattr(load, "load_sweep", shrunk)
    for arguments in calls(text):
        cli.app(arguments, standalone_mode=False)
        assert capsys.readouterr().out
        assert "--out" not in arguments or Path(arguments[arguments.index("--out") + 1]).exists()
    if "poly-study" in text:
        pair = orchestrator.open_study("poly-study").comparisons
        assert (
            len(pair) == 2
            and pair.paired.all()
            and pair.difference_low[1] < pair.difference_high[1]
        )
    for program in (one for one in examples("python", text) if not one.startswith("# ")):
        exec(program, {})
        assert (
            "unfamiliar" if "load_model" in program else "index.html"
        ) in capsys.readouterr().out


@pytest.mark.parametrize(
    "section",
    [
        Phase,
        Head,
        Augmentation,
        schema.Data,
        schema.Validation,
        schema.Search,
        schema.Resources,
        schema.Report,
    ],
)
def test_every_key_is_documented(section):
    assert [key for key in section.model_fields if f"`{key}`" not in TEXT] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
