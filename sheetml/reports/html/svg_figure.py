"""Draw Matplotlib figures as inline SVG. Text stays text, so the browser renders any script."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from sheetml.render.document import get_display_width, wrap_text
from sheetml.render.plot import Plot, PlotSeries

# These are distinguishable in greyscale, and with color blindness.
COLORS = ["#1f5fa8", "#d9730d", "#2e8b6a", "#b04a8f", "#6b6b6b", "#56b4e9", "#a6901a", "#8c2d19"]
REFERENCE_COLOR = "#7a7f87"
# In inches.
_FIGURE_WIDTH = 4.6
DEFAULT_FIGURE_HEIGHT = 3.1
# In characters of the Latin script.
_TICK_LABEL_WIDTH = 30
_X_LABEL_WIDTH = 64
_Y_LABEL_WIDTH = 32
_LEGEND_WIDTH = 60
_LEGEND_HANDLE_WIDTH = 8
_BAND_OPACITIES = (0.3, 0.12)
_RC_PARAMS: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sheetml",
    # A $ in a header does not begin an equation.
    "text.parse_math": False,
    "font.size": 9,
    "axes.prop_cycle": f"cycler(color={COLORS})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": REFERENCE_COLOR,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}
# The keywords of `Axes.plot` for each `PlotSeries.style`.
_SERIES_STYLES: dict[str, dict[str, Any]] = {
    "points": {"linestyle": "", "marker": "o", "markersize": 3, "alpha": 0.55},
    "line": {"linewidth": 1.6},
    "dashes": {"linestyle": "--", "linewidth": 1, "color": REFERENCE_COLOR},
}


@dataclass
class SvgFigure:
    """A captioned figure. `svg` is set when the context of `open_axes` exits."""

    title: str
    caption: str = ""
    svg: str = ""

    @contextmanager
    def open_axes(
        self, x_label: str = "", y_label: str = "", height: float = DEFAULT_FIGURE_HEIGHT
    ) -> Iterator[Axes]:
        """Yield axes to draw on, independent of the user's Matplotlib settings."""
        buffer = io.StringIO()
        with mpl.rc_context(), warnings.catch_warnings():
            mpl.rcdefaults()
            mpl.rcParams.update(_RC_PARAMS)
            # Matplotlib only measures the text, and may lack glyphs that the browser has.
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            figure = Figure(figsize=(_FIGURE_WIDTH, height), layout="constrained")
            yield figure.add_subplot(
                xlabel=wrap_label(x_label, _X_LABEL_WIDTH),
                ylabel=wrap_label(y_label, _Y_LABEL_WIDTH),
            )
            metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            # Unlike savefig, this draws the figure only once.
            FigureCanvasSVG(figure).print_svg(buffer, metadata=metadata)  # type: ignore[no-untyped-call]
        document = buffer.getvalue()
        # Matplotlib has escaped the text.
        self.svg = Markup(document[document.index("<svg") :])


def wrap_label(text: str, width: int = _TICK_LABEL_WIDTH) -> str:
    return "\n".join(wrap_text(text, width))


def add_legend(axes: Axes, labels: list[str], handles: list[Any]) -> None:
    """Add a legend above the plot, where it hides no point."""
    labels = list(map(wrap_label, labels))
    label_width = max(get_display_width(line) for label in labels for line in label.split("\n"))
    column_count = max(1, _LEGEND_WIDTH // (label_width + _LEGEND_HANDLE_WIDTH))
    axes.legend(
        handles,
        labels,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=column_count,
        borderaxespad=0.2,
    )


def _draw_series(axes: Axes, series: PlotSeries, band_opacities: Iterator[float]) -> Artist:
    if series.upper_y is None:
        return axes.plot(series.x, series.y, **_SERIES_STYLES[series.style])[0]
    opacity = next(band_opacities)
    return axes.fill_between(
        series.x, series.y, series.upper_y, color=COLORS[1], alpha=opacity, linewidth=0
    )


def draw_plot(plot: Plot) -> SvgFigure:
    figure = SvgFigure(plot.title)
    with figure.open_axes(plot.x_title, plot.y_title) as axes:
        opacities = cycle(_BAND_OPACITIES)
        handles = [_draw_series(axes, series, opacities) for series in plot.series]
        if plot.has_log_x:
            axes.set_xscale("log")
            # The default labels are math text, which is turned off.
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        if len(handles) > 1:
            add_legend(axes, [series.name for series in plot.series], handles)
    return figure
