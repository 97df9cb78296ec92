"""The plots of an evaluation."""

from collections.abc import Mapping, Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse, Patch
from scipy.special import ndtri

from earwitness.arrays import F64, Array
from earwitness.lab.evaluation.outcomes import FUSED, LDA_AXES, Enrolment, Material, Outcomes
from earwitness.lab.evaluation.results import ELLIPSE_DEVIATIONS, Results
from earwitness.lab.metrics import MERIT_FALSE_ACCEPTS, error_curve
from earwitness.lab.parallel import seeded
from earwitness.lab.plots import (
    BLUE,
    COLOURS,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    VERMILION,
    inline_svg,
    new_figure,
    styled,
)
from earwitness.published import BEST_STATISTICS

_MOST_DOTS = 900
_DET_TICKS_PERCENT = (0.1, 0.5, 2, 5, 10, 20, 40, 60)
_PALE = "#b9c0cc"


def _sample(rows: Array) -> Array:
    return seeded("dots").permutation(rows)[:_MOST_DOTS]


def _curve(outcomes: Outcomes, column: str) -> tuple[F64, F64]:
    return error_curve(outcomes.scores(column), outcomes.is_target)


def _colours(columns: Sequence[str]) -> list[str]:
    """The fused score is always black."""
    return [
        INK if column == FUSED else COLOURS[(at - (FUSED in columns)) % len(COLOURS)]
        for at, column in enumerate(columns)
    ]


def _roc(axes: Axes, outcomes: Outcomes, column: str, label: str, colour: str, dashes: str = "-") -> None:
    misses, false_accepts = _curve(outcomes, column)
    axes.plot(100 * false_accepts, 100 - 100 * misses, dashes, color=colour, label=label)


def _finish_roc(axes: Axes, title: str) -> None:
    axes.axvspan(0, 100 * MERIT_FALSE_ACCEPTS, color=GREY, alpha=0.08, linewidth=0)
    axes.set(xlim=(0, 60), ylim=(0, 101), title=title, xlabel="Impostors accepted, %", ylabel="Targets accepted, %")
    axes.legend(loc="lower right")


def _rocs(axes: Axes, outcomes: Outcomes, labels: Mapping[str, str], title: str) -> None:
    for (column, label), colour in zip(labels.items(), _colours(list(labels)), strict=True):
        _roc(axes, outcomes, column, label, colour)
    _finish_roc(axes, title)


@styled
def roc_and_det(outcomes: Outcomes, labels: Mapping[str, str]) -> Markup:
    figure = new_figure(3.7)
    roc, det = figure.subplots(1, 2)
    _rocs(roc, outcomes, labels, "ROC")
    for column, colour in zip(labels, _colours(list(labels)), strict=True):
        misses, false_accepts = ndtri(np.clip(_curve(outcomes, column), 1e-9, 1 - 1e-9))
        det.plot(false_accepts, misses, color=colour)
    ticks, limits = ndtri(np.divide(_DET_TICKS_PERCENT, 100)), ndtri([0.0005, 0.8])
    det.plot(limits, limits, ":", color=GREY, linewidth=0.8)
    for axis in (det.xaxis, det.yaxis):
        axis.set_ticks(ticks, [f"{tick:g}" for tick in _DET_TICKS_PERCENT])
    det.set(xlim=limits, ylim=limits, title="DET", xlabel="Impostors accepted, %", ylabel="Targets rejected, %")
    return inline_svg(figure, "ROC and DET curves of each scorer and of their fusion")


@styled
def tippett(outcomes: Outcomes) -> Markup:
    figure, log10_lrs = new_figure(2.9), outcomes.scores(FUSED) / np.log(10)
    axes, edges = figure.subplots(), (min(log10_lrs.min(), 0) - 0.2, max(log10_lrs.max(), 0) + 0.2)
    for is_target, colour, label in (
        (True, BLUE, "Same speaker, at or below"),
        (False, VERMILION, "Different, at or above"),
    ):
        ordered = np.concatenate([edges[:1], np.sort(log10_lrs[outcomes.is_target == is_target]), edges[1:]])
        below = np.minimum(np.arange(len(ordered)) / (len(ordered) - 2), 1)
        axes.step(ordered, 100 * (below if is_target else 1 - below), where="post", color=colour, label=label)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set(xlim=edges, xlabel="Fused log10 likelihood ratio", ylabel="Trials, %")
    figure.legend(loc="outside upper center", ncols=2)
    return inline_svg(figure, "Tippett plot of the fused likelihood ratios")


@styled
def rocs_by_sex(outcomes: Outcomes, labels: Mapping[str, str]) -> Markup:
    figure, groups = new_figure(3.1), outcomes.groups()
    shown = [group for group in groups if group != "all"] or ["all"]
    for axes, group in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        _rocs(axes, groups[group], labels, group.capitalize())
    return inline_svg(figure, f"ROC curves of {', '.join(labels.values())}")


@styled
def ranking(statistics: Mapping[str, Results]) -> Markup:
    figure = new_figure(5.0)
    shown = [group for group in statistics if group != "all"] or ["all"]
    for axes, group in zip(figure.subplots(1, len(shown), squeeze=False, sharex=True)[0], shown, strict=True):
        ranked, places = statistics[group], -np.arange(len(statistics[group]))
        value, low, high = (
            np.array([each["merit"][key] for each in ranked.values()], float) for key in ("value", "low", "high")
        )
        axes.barh(places, value, 0.7, color=[BLUE if name in BEST_STATISTICS else _PALE for name in ranked])
        axes.hlines(places, low, high, color=INK, linewidth=0.7)
        axes.axvline(MERIT_FALSE_ACCEPTS / 2, color=VERMILION, linewidth=0.8)
        axes.set_yticks(places, [name.replace("_", " ") for name in ranked], color=INK)
        axes.set(title=group.capitalize(), xlabel="Figure of merit", ylim=(places[-1] - 0.7, 0.7))
        axes.grid(axis="y", visible=False)
    figure.legend(handles=[Patch(color=BLUE, label="Among the paper's best seven")], loc="outside upper right")
    return inline_svg(figure, "The 26 prosodic statistics, ranked by figure of merit")


def _examples(outcomes: Outcomes, enrolments: Sequence[Enrolment]) -> list[int]:
    """Two enrolments of different speakers, and of different sexes if possible. How well they do plays no part."""
    usable = [
        int(at) for at in np.unique(outcomes.enrolment[outcomes.is_target]) if np.isfinite(enrolments[at].ellipse).all()
    ]
    others = [at for at in usable if enrolments[at].speaker != enrolments[usable[0]].speaker]
    return usable[:1] + sorted(others, key=lambda at: enrolments[at].sex == enrolments[usable[0]].sex)[:1]


@styled
def lda_scatter(material: Material) -> Markup:
    outcomes, enrolments = material.outcomes, material.enrolments
    figure, examples = new_figure(4.0), _examples(outcomes, enrolments)
    axes, points = figure.subplots(), np.column_stack([outcomes.columns[axis] for axis in LDA_AXES])
    sexes = {each.speaker: each.sex for each in material.voices}
    rows = np.flatnonzero(
        np.isfinite(points[:, 0]) & ~np.isin(outcomes.heard, [enrolments[at].speaker for at in examples])
    )
    rows = _sample(rows[np.unique(points[rows, 0], return_index=True)[1]])
    for sex, colour, label in (("m", GREEN, "Other men"), ("f", ORANGE, "Other women"), (None, GREY, "Other speakers")):
        if len(dots := points[[row for row in rows if sexes.get(outcomes.heard[row]) == sex]]):
            axes.plot(*dots.T, ".", markersize=6, alpha=0.6, markeredgewidth=0, color=colour, label=label)
    for at, colour in zip(examples, (BLUE, PURPLE), strict=False):
        (centre, deviations), own = enrolments[at].ellipse, outcomes.is_target & (outcomes.enrolment == at)
        width, height = 2 * ELLIPSE_DEVIATIONS * deviations
        axes.add_patch(Ellipse(centre, width, height, fill=False, color=colour, linewidth=1.4, zorder=3))
        axes.plot(*points[own].T, "*", markersize=8, color=colour, label=f"Speaker {enrolments[at].speaker[:24]}")
    axes.set(xlabel="First discriminant", ylabel="Second discriminant")
    figure.legend(loc="outside right upper")
    return inline_svg(figure, "Tests on the first two discriminants, with two speakers' enrolment ellipses")


@styled
def hmm_against_pitch(outcomes: Outcomes) -> Markup:
    figure = new_figure(3.1)
    share, closeness = 100 * outcomes.columns["hmm"], -np.log10(-outcomes.columns["pitch_divergence"])
    kinds = ((True, BLUE, "Targets"), (False, VERMILION, "Impostors"))
    for axes, (is_target, colour, title) in zip(figure.subplots(1, 2, sharex=True, sharey=True), kinds, strict=True):
        rows = _sample(np.flatnonzero((outcomes.is_target == is_target) & np.isfinite(share + closeness)))
        axes.plot(closeness[rows], share[rows], ".", markersize=4, alpha=0.5, markeredgewidth=0, color=colour)
        axes.set(
            title=title, xlabel="\N{MINUS SIGN}log10 of the pitch divergence", ylabel="Units won in the HMM search, %"
        )
    return inline_svg(figure, "HMM score against pitch score, for targets and for impostors")


@styled
def handsets(conditions: Mapping[str, Outcomes], labels: Mapping[str, str]) -> Markup:
    figure = new_figure(2.9)
    panels = figure.subplots(1, len(labels), squeeze=False)[0]
    for axes, (column, label) in zip(panels, labels.items(), strict=True):
        for (condition, outcomes), colour, dashes in zip(
            conditions.items(), (BLUE, VERMILION), ("-", "--"), strict=True
        ):
            _roc(axes, outcomes, column, condition.replace("_", " ").capitalize(), colour, dashes)
        _finish_roc(axes, label)
    return inline_svg(figure, "ROC curves with targets on the enrolment's handset and on another")
