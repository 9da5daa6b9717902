"""What the report says and shows, in order. The page and the paper both set this."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.reporting import data_tables, findings, reliance, sections, wording
from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.cautions import cautions
from orchestrator.reporting.cells import Table
from orchestrator.reporting.charts import overview, settings, weighting
from orchestrator.reporting.charts.chart import Chart
from orchestrator.reporting.charts.details import Details
from orchestrator.reporting.data_tables import Flow
from orchestrator.reporting.methods import methods
from orchestrator.reporting.model import Source
from orchestrator.reporting.readers import results as readers
from orchestrator.text import duration, listed

Item = Chart | Flow | Table


@dataclass
class Section:
    id: str
    heading: str
    items: list[Item]
    note: str

    @property
    def charts(self) -> list[Chart]:
        return [item for item in self.items if isinstance(item, Chart)]

    @property
    def flows(self) -> list[Flow]:
        return [item for item in self.items if isinstance(item, Flow)]

    @property
    def tables(self) -> list[Table]:
        return [item for item in self.items if isinstance(item, Table)]


def _sections(analysis: Analysis, sources: Sequence[Source]) -> list[Section]:
    """Those that have anything to show."""
    studies, found = [source.study for source in sources if source.study], list[Section]()

    def add(id: str, heading: str, items: Iterable[Item], *notes: str) -> None:
        if own := list(items):
            found.append(Section(id, heading, own, " ".join(filter(None, notes))))

    add("held-out", "Test and external sets", sections.held_out(analysis, sources))
    add(
        "readers",
        "Readers",
        [*readers.charts(analysis, sources), *readers.tables(analysis, sources)],
        readers.METHOD,
        "A point above the curve is better than the model at any threshold. The tables take the "
        "model's own decisions, and a difference is the reader's score less the model's.",
    )
    add("findings", "Findings", findings.findings(analysis))
    add(
        "sites",
        "Sites",
        findings.sites(analysis),
        "Each interval resamples one site's patients. How far the sites differ says more about a "
        "new hospital than any one interval does. A site's mean covers only its own classes.",
    )
    add(
        "repeats",
        "Repeats",
        findings.repeats(analysis),
        "Each repeat has other draws, and other folds unless the data gives them.",
    )
    adaptive = listed(wording.adaptive_methods(sources))
    add(
        "ensemble",
        "The ensemble",
        sections.ensembles(analysis),
        "Each fold is scored by the mean of a few configurations, chosen on the other folds.",
        adaptive and f"The choice is among those kept by {adaptive}, which did see that fold.",
    )
    add(
        "space",
        "The whole space",
        overview.space(analysis),
        "Each cell has the best complete configuration with both values, or else how far any "
        "came. The darkest hold one that is tied with the leader, and the outlined the best one.",
        *wording.how_to_extend(analysis, sources),
    )
    entangled = listed(wording.entangled(analysis))
    add(
        "effects",
        "Which settings mattered",
        settings.axis_effects(analysis),
        "The mean and the best score of the complete configurations at each value. Means are "
        "adjusted for the other settings, and bars are 95% intervals for the difference from the "
        "overall mean. Shares are what each setting alone explains, and need not sum to 100%.",
        entangled and f"Not shown, because they change together with other settings: {entangled}.",
        "Weak configurations were dropped, which narrows these effects."
        * any(study["dropped_by"] for study in studies),
    )
    add("backbones", "Backbones", sections.backbones(analysis))
    add(
        "rates",
        "Loss against learning rate",
        settings.loss_against_rate(analysis),
        "The lowest held-out loss at each rate, over the other settings.",
    )
    add(
        "fractions",
        "More training data",
        settings.learning_curve(analysis),
        "The best recipes on nested shares of each fold's training patients, all scored on the "
        "same held-out images, with 95% intervals. A curve that still rises at its end would gain "
        "from more patients.",
    )
    add(
        "weight",
        "What c does",
        weighting.weight_effects(analysis),
        "c multiplies the weight of the focus class. Its calibration error is the mean gap between "
        "its probability and how often it is the label. Bars are 95% intervals.",
    )
    add(
        "contributions",
        "Class contributions",
        weighting.contributions(analysis),
        "What each class weighs in the best recipe's loss, on its training folds.",
    )
    add(
        "occlusion",
        "Does it read the lungs?",
        reliance.occlusion(analysis),
        "A model that reads the lungs falls to an AUC near 0.5 when the chest is blacked out. One "
        "that does not fall has a shortcut. One that falls may still have one inside the chest.",
    )
    decided = analysis.tables["calibrated"].config_id.unique()
    decisions = (table for name in decided for table in reliance.decisions(analysis, name))
    add("decisions", "Calibration and thresholds", decisions)
    add("subgroups", "Subgroups", sections.subgroups(analysis))
    add(
        "data",
        "The data",
        [*data_tables.flows(sources), *data_tables.tables(analysis, sources)],
        data_tables.suspects(analysis),
    )
    seconds = sum(study["seconds"] for study in studies)
    add("times", "Times", sections.times(analysis), f"All runs together took {duration(seconds)}.")
    stops = [*sections.rungs(analysis), *sections.problems(analysis)]
    add("problems", "Failed, diverged and dropped", stops)
    return found


class Contents:
    def __init__(self, analysis: Analysis, sources: Sequence[Source]) -> None:
        self.answer = list(wording.answer(analysis, sources))
        self.cautions = cautions(analysis, sources)
        self.leaders = list(overview.leaders(analysis, sources))
        self.details = Details(analysis)
        self.sections = _sections(analysis, sources)
        self.methods = {source.name: methods(analysis, source) for source in sources}
