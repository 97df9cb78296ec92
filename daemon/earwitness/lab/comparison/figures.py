"""The plots of a comparison. Known is blue and solid, and questioned vermilion and dashed, so that grey print works."""

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from earwitness.lab.comparison.acoustics import Parameter
from earwitness.lab.comparison.report import Report
from earwitness.lab.plots import BLUE, GREEN, GREY, INK, VERMILION, inline_svg, new_figure, styled

_SIDES = (("Known", BLUE, "-"), ("Questioned", VERMILION, "--"))
_DIFFERENT = "#8a4f9e"


@styled
def waveforms(report: Report) -> Markup:
    figure = new_figure(1.85)
    for axes, exhibit, (name, colour, _) in zip(
        figure.subplots(2), (report.known, report.questioned), _SIDES, strict=True
    ):
        peaks = np.array(exhibit.outline)
        axes.broken_barh([(start, end - start) for start, end in exhibit.spans], (-1, 2), fc=colour, alpha=0.12)
        axes.stairs(peaks, np.linspace(0, exhibit.duration_s, peaks.size + 1), baseline=-peaks, fill=True, fc=colour)
        axes.set(xlim=(0, exhibit.duration_s), ylim=(-1, 1), yticks=[])
        axes.set_ylabel(name, rotation=0, ha="right", va="center")
        axes.xaxis.set_major_formatter("{x:g} s")
        axes.spines["left"].set_visible(False)
        axes.grid(False)
    return inline_svg(figure, "The waveform of the audio used from each file")


def _draw_densities(axes: Axes, title: str, parameter: Parameter) -> None:
    for side, (name, colour, dashes) in zip((parameter.known, parameter.questioned), _SIDES, strict=True):
        hz = np.linspace(*parameter.range_hz, len(side.density))
        axes.fill_between(hz, side.density, color=colour, alpha=0.12, linewidth=0)
        axes.plot(hz, side.density, dashes, color=colour, label=name)
        axes.vlines(side.mean_hz, 0, np.interp(side.mean_hz, hz, side.density), colour, ls=dashes, linewidth=0.8)
    axes.set(title=title, xlim=parameter.range_hz, ylim=(0, None), yticks=[], xlabel="Hz")
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.spines["left"].set_visible(False)


@styled
def pitch(report: Report) -> Markup:
    figure = new_figure(1.9)
    axes = figure.subplots()
    _draw_densities(axes, "Fundamental frequency (F0)", report.vowels["f0"])
    axes.legend()
    return inline_svg(figure, "The distribution of pitch in each recording")


@styled
def formants(report: Report) -> Markup:
    names = [name for name in report.vowels if name != "f0"]
    rows = 2 if len(names) == 4 else 1
    figure = new_figure(1.6 * rows + 0.4)
    for axes, name in zip(figure.subplots(rows, len(names) // rows, squeeze=False).flat, names, strict=True):
        _draw_densities(axes, name.upper(), report.vowels[name])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return inline_svg(figure, "The long-term distribution of each formant in each recording")


@styled
def trials(report: Report) -> Markup:
    figure = new_figure(2.7)
    histogram, tippett = figure.subplots(1, 2, sharex=True)
    same, different = report.validation.same_speaker_log10_lrs, report.validation.different_speaker_log10_lrs
    edges = np.linspace(*report.log10_lr_bounds, 28)
    for values, name, colour, dashes in (
        (different, "Different speakers", _DIFFERENT, "--"),
        (same, "Same speaker", GREEN, "-"),
    ):
        shares = np.histogram(values, edges)[0] / len(values)
        histogram.stairs(shares, edges, fill=True, color=colour, alpha=0.15)
        histogram.stairs(shares, edges, color=colour, linestyle=dashes, linewidth=1.2)
        tippett.ecdf(values, complementary=values is different, color=colour, linestyle=dashes, label=name)
    for axes, title in ((histogram, "Share of ratios"), (tippett, "Tippett plot")):
        axes.axvline(0, color=GREY, linewidth=0.6)
        axes.axvline(report.log10_lr, color=INK, linewidth=1.8, label="This comparison")
        axes.set(title=title, xlabel="log10 likelihood ratio", xlim=(edges[0] - 0.15, edges[-1] + 0.15))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(*tippett.get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return inline_svg(figure, "Likelihood ratios of the validation trials, with this comparison marked")
