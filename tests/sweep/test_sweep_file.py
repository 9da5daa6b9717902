import subprocess
import sys

import numpy as np
import pytest
import timm

from orchestrator import InputError
from orchestrator.sweep.backbone_names import check_backbone, known_backbones
from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.labels import columns, varying
from orchestrator.sweep.load import load_sweep, presets
from orchestrator.sweep.schedules import SCHEDULES, Run


@pytest.fixture
def load(tmp_path):
    def read(text, *overrides, encoding="utf-8"):
        (tmp_path / "sweep.yaml").write_text(text, encoding=encoding)
        return load_sweep(tmp_path / "sweep.yaml", "xrays", overrides)

    return read


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("trainig: {}", ["trainig", "'training'"]),
        ("training: {optimiser: adam}", ["optimiser", "'optimizer'"]),
        ("training: {optimizer: [adam, rmsprp]}", ["training.optimizer", "'rmsprop'"]),
        (
            "training: {backbone: densenet12.tv_in1k}",
            ["training.backbone", "'densenet121.tv_in1k'"],
        ),
        ("training: {backbone: resnet18.a1_in1}", ["'resnet18.a1_in1k'"]),
        ("training: {head: {hiden: [8]}}", ["training.head", "'hidden'"]),
        ("training: {then: [{epoch: 2}]}", ["training.then.0", "'epochs'"]),
        ("training: {then: [{head: linear}]}", ["training.then.0.head", "cannot change"]),
        ("training: {lr: -1}", ["training.lr", "greater than 0"]),
        ("training: {lr: []}", ["training.lr", "empty"]),
        ("training: {batch_size: true}", ["training.batch_size", "number"]),
        ("training: {lr: {low: 1e-4, high: 1e-2}}", ["training.lr", "random or tpe"]),
        ("training: {lr: {low: 1, high: 0.1}}", ["training.lr", "low below high"]),
        ("training:\n  lr: 1\n  lr: 2", ["line 3", "twice"]),
        ("training:\n\tlr: 1", ["line 2", "tabs"]),
        ("training:\n  lr:\xa01\n  c: 1", ["non-breaking"]),
        ("search: {method: tpe}", ["trials"]),
        ("search: {metric: acuracy}", ["search.metric", "'accuracy'"]),
        ("validation: {test: 30}", ["validation.test", "0.2"]),
        ("- 1", ["sections"]),
    ],
)
def test_a_mistake_is_named_with_its_mend(load, text, words):
    with pytest.raises(InputError) as error:
        load(text)
    assert all(word in str(error.value) for word in words), error.value


def test_files_past_the_limits_are_refused(load):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(25))
    many = list(range(1, 101))
    for text in (
        bomb,
        "#" * 300_000,
        "[" * 5000,
        f"training: {{lr: {many}, c: {many}, epochs: {many}}}",
    ):
        with pytest.raises(InputError, match=r"over|limit|not valid"):
            load(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_values_mean_what_people_mean(load, encoding):
    text = "data: {classes: [no, 007, Lésion]}\r\ntraining: {lr: 1e-4, pretrained: no}"
    sweep = load(text, encoding=encoding)
    assert list(sweep.data.classes) == ["no", "007", "Lésion"]
    assert (sweep.space.grid[0].last.lr, sweep.space.grid[0].last.pretrained) == (0.0001, False)


def test_an_error_is_reported_before_anything_heavy_loads(tmp_path):
    (tmp_path / "s.yaml").write_text("training: {backbone: resnet81}")
    script = (
        "import sys; from orchestrator.__main__ import main\n"
        "try: main()\n"
        "finally: print(sorted({'torch', 'ray', 'pandas', 'numpy'} & set(sys.modules)))"
    )
    arguments = [sys.executable, "-c", script, "run", "s.yaml", "--out", "study"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "[]\n")


def test_backbone_names_are_timms():
    assert all(map(check_backbone, [*timm.list_models(), *timm.list_pretrained()]))
    assert all(timm.is_model(name) for name in known_backbones())


def test_an_id_follows_the_meaning_of_the_settings():
    spelled = {"lr": "0.001", "c": 1, "head": {"pool": "avg"}, "augmentation": {}, "trainable": 0}
    assert Configuration(spelled).id == Configuration({}).id != Configuration({"c": 2}).id
    phased = Configuration({"then": [{"lr_scale": 0.1, "augmentation": "light"}]})
    assert Configuration(phased.settings).id == phased.id


def test_blocks_unite_and_set_reaches_each(load):
    sweep = load("training: [{lr: [1, 2]}, {lr: [2, 3], c: [1, 5]}]", "training.epochs=7")
    found = [(one.last.lr, one.last.c, one.last.epochs) for one in sweep.space.grid]
    assert found == [(1, 1, 7), (2, 1, 7), (2, 5, 7), (3, 1, 7), (3, 5, 7)]


def test_overrides_carry_on_and_a_key_in_a_phase_is_an_axis(load):
    grid = load("training: {then: [{trainable: all, lr_scale: 0.1}, {c: [1, 5.5]}]}").space.grid
    assert [(one.last.trainable, one.last.lr, one.last.c) for one in grid] == [
        ("all", pytest.approx(1e-4), c) for c in (1, 5.5)
    ]
    assert grid[0].parents[0].id == grid[1].parents[0].id
    assert varying(columns(one.settings) for one in grid) == ["then.1.c"]


def test_lists_are_values_for_hidden_and_then(load):
    assert len(load("training: {head: {hidden: [8, 4]}}").space.grid) == 1
    text = "training: {head: [linear, {hidden: [[8], [8, 4]]}], then: [[], [{c: [2, 3]}]]}"
    assert len(load(text).space.grid) == 9


def test_preset_sizes():
    sizes = {name: len(load_sweep(name, "xrays").space.grid) for name in presets()}
    assert sizes == {
        "auto": 58,
        "chexnet": 1,
        "bit": 10,
        "demo": 96,
        "enhanced-densenet": 6,
        "five-axis": 1080,
        "gradcam-transfer": 240,
        "weight-fusion": 3,
    }


def test_the_papers_bit_schedule():
    run = Run(images=160, batch_size=16, epochs=60)
    rates = [
        0.003 * SCHEDULES["bit_epochs"].factor((e - 1) * 10, run) for e in (1, 20, 21, 31, 41, 51)
    ]
    assert rates == pytest.approx([0.003 * 16 / 512 * f for f in (1, 1, 0.1, 0.01, 1e-3, 1e-4)])


@pytest.mark.parametrize(
    ("images", "warm_up", "drops", "end"),
    [
        (19_999, 100, (200, 300, 400), 500),
        (20_000, 500, (3000, 6000, 9000), 10_000),
        (500_000, 500, (6000, 12_000, 18_000), 20_000),
    ],
)
def test_big_transfers_own_rule(images, warm_up, drops, end):
    schedule, run = SCHEDULES["bit_steps"], Run(images, 512, epochs=1)
    steps = [0, warm_up // 2, warm_up, drops[0] - 1, *drops]
    assert [schedule.factor(s, run) for s in steps] == pytest.approx(
        [0, 0.5, 1, 1, 0.1, 0.01, 1e-3]
    )
    assert schedule.steps(run) == end


def test_overrides_take_numpy_values_and_reach_into_a_named_head():
    overrides = {"training.lr": np.logspace(-4, -2, 3), "training.batch_size": range(8, 17, 8)}
    sweep = load_sweep(
        {"training": {"head": "dense512"}}, "x", overrides | {"training.head.dropout": 0.5}
    )
    assert [(one.last.head.hidden, one.last.head.dropout) for one in sweep.space.grid] == [
        ((512,), 0.5)
    ] * 6
