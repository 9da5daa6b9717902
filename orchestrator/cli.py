"""Arguments and exit codes."""

import json
import sys
from dataclasses import asdict
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

from orchestrator import api, terminal, winner
from orchestrator.errors import InputError, OrchestratorError, is_full_disk
from orchestrator.terminal import Display, say
from orchestrator.text import count

app = typer.Typer(
    help="Find the best transfer-learning recipe for chest X-rays.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Sweep = Annotated[str, Argument(help="A sweep file, or a preset's name.")]
Study = Annotated[str, Argument(help="A study's folder.")]
Model = Annotated[str, Argument(help="A folder that `export` wrote.")]
Images = Annotated[list[str], Argument(help="Image files or folders.")]
OutStudy = Annotated[str, Option(metavar="STUDY", help="The study's folder.")]
Data = Annotated[str | None, Option(metavar="PATH", help="Class folders or a manifest.")]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="SECTION.KEY=VALUE",
        help="Change a setting; the value is YAML. Repeatable.",
    ),
]
WithImages = Annotated[
    bool, Option("--images", help="Show sample augmentations and Grad-CAM on the page.")
]
Masks = Annotated[
    str | None, Option(metavar="DIR", help="Lung masks, for a model trained on a region.")
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Run Python code that came with the study or model.")
]
Configs = Annotated[
    list[str] | None,
    Option("--config", metavar="ID", help="Include this configuration too. Repeatable."),
]


@app.command()
def demo(out: OutStudy = "demo-study") -> None:
    """Run a whole sweep on synthetic chest phantoms."""
    with Display() as display:
        made = api.demo(out, observer=display)
    terminal.show_report(made)


@app.command()
def init(
    data: Annotated[str, Argument(help="Class folders or a manifest.")],
    preset: Annotated[str, Option(metavar="NAME", help="The preset to start from.")] = "auto",
    out: Annotated[str, Option(metavar="FILE", help="The file to write.")] = "sweep.yaml",
    task: Annotated[
        str | None, Option(metavar="NAME", help="multilabel, for several findings an image.")
    ] = None,
) -> None:
    """Write a commented sweep file for your data."""
    file = api.init(data, preset=preset, out=out, task=task)
    say(f"Wrote {file}. Next, try `orchestrator check` on it.")


@app.command()
def check(
    sweep: Sweep,
    data: Data = None,
    settings: Settings = None,
    time: Annotated[
        bool, Option("--time", help="Time a few steps here, and say how long the sweep would take.")
    ] = False,
) -> None:
    """Audit the data, and show fits and disk. Trains nothing."""
    terminal.show_check(api.check(sweep, data=data, overrides=settings or (), time=time))


@app.command()
def run(
    sweep: Sweep,
    out: OutStudy,
    data: Data = None,
    settings: Settings = None,
    images: WithImages = False,
    trust_code: TrustCode = False,
) -> None:
    """Run what the study lacks, then report."""
    with Display() as display:
        made = api.run(
            sweep,
            out,
            data=data,
            overrides=settings or (),
            images=images,
            trust_code=trust_code,
            observer=display,
        )
    terminal.show_report(made)


@app.command()
def resume(
    study: Study,
    data: Data = None,
    settings: Settings = None,
    images: WithImages = False,
    trust_code: TrustCode = False,
) -> None:
    """The same, from the sweep stored in the study."""
    with Display() as display:
        made = api.resume(
            study,
            data=data,
            overrides=settings or (),
            images=images,
            trust_code=trust_code,
            observer=display,
        )
    terminal.show_report(made)


@app.command()
def submit(
    sweep: Sweep,
    address: Annotated[
        str, Option(metavar="URL", help="The Ray dashboard, such as http://head:8265.")
    ],
    out: OutStudy,
    data: Data = None,
    settings: Settings = None,
    images: WithImages = False,
    wait: Annotated[bool, Option("--wait", help="Follow the job, and exit as it does.")] = False,
) -> None:
    """Run the sweep on a Ray cluster. Submitting again resumes."""
    job = api.submit(
        sweep,
        address,
        out,
        data=data,
        overrides=settings or (),
        images=images,
        wait=wait,
        observer=Display(),
    )
    say(
        f"Job {job} has finished."
        if wait
        else f"Submitted job {job}. Follow it with `status` or `logs`."
    )


@app.command(hidden=True)
def job() -> None:
    terminal.show_report(api.run_submitted(Display()))


@app.command(hidden=True)
def refresh(study: Study) -> None:
    api.open_study(study)


@app.command()
def logs(
    study: Study, ray: Annotated[bool, Option("--ray", help="Show Ray's own log instead.")] = False
) -> None:
    """Show what the study's runs have said."""
    say(api.logs(study, ray=ray).rstrip() or "Nothing has been logged yet.")


@app.command()
def stop(study: Study) -> None:
    """Stop the study's run, wherever it is. Finished fits are kept."""
    say(
        "Stopped."
        if api.stop(study)
        else "No run is alive. A job that is still starting will stop."
    )


@app.command()
def status(
    study: Study, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False
) -> None:
    """Show counts, the leader, time left and disk use."""
    found = api.status(study)
    if as_json:
        print(json.dumps(asdict(found), indent=1))
    else:
        terminal.show_status(found)


@app.command()
def report(
    sources: Annotated[list[str], Argument(help="Studies, or tables of predictions.")],
    out: Annotated[
        str | None,
        Option(metavar="DIR", help="By default a lone study's report/, or else ./report."),
    ] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="Rank by this metric.")] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Give results by this manifest column. Repeatable."),
    ] = None,
    specificity: Annotated[
        float | None, Option(help="Read sensitivity off at this specificity.")
    ] = None,
    configs: Configs = None,
    images: WithImages = False,
    readers: Annotated[
        str | None, Option(metavar="FILE", help="People's labels, to compare with the leader.")
    ] = None,
    paper: Annotated[
        bool, Option("--paper", help="Write tables and figures for a manuscript too.")
    ] = False,
) -> None:
    """Compare studies, or predictions made elsewhere."""
    made = api.report(
        sources,
        out,
        metric=metric,
        subgroups=by or (),
        specificity=specificity,
        configs=configs or (),
        images=images,
        readers=readers,
        paper=paper,
    )
    terminal.show_report(made)
    if paper:
        say(f"For the paper: {made.folder / 'paper'}")


@app.command()
def evaluate(
    study: Study,
    data: Annotated[str, Argument(help="The external set: class folders or a manifest.")],
    name: Annotated[
        str | None, Option(help="Its name in the report; by default its folder's.")
    ] = None,
    configs: Configs = None,
    settings: Settings = None,
    other_patients: Annotated[
        bool, Option("--other-patients", help="Ids that the study also uses mean other people.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Score an external set and add it to the report."""
    with Display() as display:
        made = winner.evaluate(
            study,
            data,
            name=name,
            configs=configs or (),
            overrides=settings or (),
            other_patients=other_patients,
            trust_code=trust_code,
            observer=display,
        )
    terminal.show_external(made)


@app.command()
def export(
    study: Study,
    out: Annotated[str, Option(metavar="MODEL", help="A new folder.")],
    config: Annotated[str | None, Option(metavar="ID", help="By default the leader.")] = None,
    sensitivity: Annotated[
        list[str] | None,
        Option(metavar="CLASS=0.95", help="Store a threshold with this sensitivity. Repeatable."),
    ] = None,
    calibrate: Annotated[bool, Option(help="Fit a temperature to held-out predictions.")] = True,
    refit: Annotated[bool, Option("--refit", help="Train on all the training images.")] = False,
    onnx: Annotated[bool, Option("--onnx", help="Write model.onnx too.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Write one configuration's fold models and model card."""
    with Display() as display:
        chosen = winner.export(
            study,
            out,
            config=config,
            sensitivity=sensitivity or (),
            calibrate=calibrate,
            refit=refit,
            onnx=onnx,
            trust_code=trust_code,
            observer=display,
        )
    say(f"Exported {chosen}{'' if config else ', the leader,'} to {out}")


@app.command()
def predict(
    model: Model,
    images: Images,
    out: Annotated[str, Option(metavar="FILE", help="A .csv or .parquet file.")],
    masks: Masks = None,
    fast: Annotated[
        bool, Option("--fast", help="Use 16 bits where possible. Machines then differ.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Give each image's class probabilities."""
    table = winner.predict(
        model, images, out, masks=masks, fast=fast, trust_code=trust_code, observer=Display()
    )
    say(f"Wrote {count(len(table), 'prediction')} to {out}")


@app.command()
def explain(
    model: Model,
    images: Images,
    out: Annotated[str, Option(metavar="DIR", help="The folder for the pictures.")],
    masks: Masks = None,
    label: Annotated[
        str | None, Option("--class", help="By default the predicted class, or every finding.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Draw Grad-CAM overlays and feature maps."""
    table = winner.explain(
        model, images, out, label=label, masks=masks, trust_code=trust_code, observer=Display()
    )
    say(f"Explained {count(len(table), 'image')} in {out}")


def _fail(message: object, code: int) -> NoReturn:
    print(terminal.printable(message), file=sys.stderr)
    sys.exit(code)


def dispatch() -> None:
    try:
        app(prog_name="orchestrator")
    except InputError as error:
        _fail(f"Error: {error}", 2)
    except OrchestratorError as error:
        _fail(f"Error: {error}", 1)
    except OSError as error:
        if is_full_disk(error):
            _fail("Error: The disk is full. Finished fits are kept: free some space and resume.", 1)
        mendable = (
            PermissionError
            | FileNotFoundError
            | FileExistsError
            | NotADirectoryError
            | IsADirectoryError
        )
        _fail(f"Error: {error}", 2 if isinstance(error, mendable) else 1)
