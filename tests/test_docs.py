import json
import re
import shlex
from pathlib import Path

import jsonschema
import pytest
import typer.main
import yaml

from orchestrator import cli
from orchestrator.sweep import schema
from orchestrator.sweep.configuration import Augmentation, Head, Phase
from orchestrator.sweep.load import load_sweep
from orchestrator.sweep.yaml_text import parse_yaml

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TEXT = "\n".join(page.read_text() for page in PAGES)


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", TEXT, re.S)


def test_the_sweep_examples_load():
    assert len(examples("yaml")) > 5
    for text in examples("yaml"):
        written = parse_yaml(text, "example")
        assert load_sweep(written, None if "data" in written else "xrays").known_configurations


def test_the_command_examples_parse():
    lines = "".join(examples("sh")).replace("\\\n", "").splitlines()
    calls = [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("orchestrator ")
    ]
    assert len(calls) > 10
    for name, *arguments in calls:
        given = typer.main.get_command(cli.app).commands[name].make_context(name, arguments).params
        if "sweep" in given and not given["sweep"].endswith(".yaml"):
            load_sweep(given["sweep"], given["data"], given["settings"] or ())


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


def test_the_cluster_files_agree_with_ray():
    import ray

    launcher = yaml.safe_load((ROOT / "cluster/launcher.yaml").read_text())
    schema_file = Path(ray.__file__).parent / "autoscaler/ray-schema.json"
    jsonschema.validate(launcher, json.loads(schema_file.read_text()))
    kuberay = yaml.safe_load((ROOT / "cluster/kuberay.yaml").read_text())
    assert kuberay["spec"]["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
