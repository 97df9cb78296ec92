"""Plots for reports, as SVG that goes inside a page."""

import io
import re
from typing import Any

import matplotlib
from markupsafe import Markup, escape
from matplotlib.figure import Figure

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
BLUE, VERMILION, GREEN, PURPLE, ORANGE = COLOURS[:5]
INK, GREY = "#1c2330", "#6a7383"
PAGE_WIDTH_IN = 8.0

_STYLE: Any = {
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 8.5,
    "grid.color": "#e6e9ee",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "svg.fonttype": "none",
    "svg.hashsalt": "earwitness",  # The same plot gives the same bytes.
    "text.color": INK,
    "text.parse_math": False,  # A name with dollar signs stays text. Logarithmic axes need plain tick labels.
    "xtick.color": GREY,
    "ytick.color": GREY,
}

styled = matplotlib.rc_context(_STYLE)
"""Decorates a function that calls `new_figure` and `inline_svg`."""


def new_figure(height_in: float, width_in: float = PAGE_WIDTH_IN) -> Figure:
    return Figure((width_in, height_in), layout="constrained")


def inline_svg(figure: Figure, description: str) -> Markup:
    """`description` is for readers who cannot see it."""
    text = io.StringIO()
    figure.savefig(text, format="svg", transparent=True, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    view_box, body = re.findall(r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)', text.getvalue(), re.DOTALL)[0]
    body = re.sub(r'<g id="[^"]*"', "<g", body)  # They would repeat from plot to plot.
    return Markup(f'<svg {view_box} role="img" aria-label="{escape(description)}">{body}')
