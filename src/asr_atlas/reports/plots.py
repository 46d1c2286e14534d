"""Charts of plain values, drawn on demand with Matplotlib. Rates are fractions, and percentages on axes."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle, islice, pairwise, product
from math import log1p
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from asr_atlas.tables.grid import strip_controls

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which stays distinct for colour-blind readers and on light and dark pages.
_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
# Paul Tol's muted scheme, and a grey.
_MANY_COLORS = "#cc6677 #332288 #ddcc77 #117733 #88ccee #882255 #44aa99 #999933 #aa4499 #bbbbbb".split()
_GREY = "#8a8f98"
_TEXT_COLOR = "#1c2026"  # In inline SVG, it is replaced by the colour of the surrounding text.
_WIDTH_INCHES = 5.5  # the text width of a one-column paper
_FOOTNOTE_COLUMNS = 92
_NAME_COLUMNS = 34
_MAX_COLUMNS_WITH_VALUES = 16
# The (y, x) offsets in points at which a label may be placed from its dot, nearest first.
_LABEL_OFFSETS = list(product((0, 9, -9, 19, -19, 29, -29, 39, -39), (7, -7)))
_SLANTED_TICKS: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
_HAN_FONTS = ("Noto Sans CJK TC", "Noto Sans CJK JP", "PingFang TC", "Microsoft JhengHei")
_STYLE: dict[Any, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), _TEXT_COLOR),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), _GREY),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "font.size": 9,
    "grid.alpha": 0.25,
    "grid.linewidth": 0.6,
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "asr-atlas",  # The same chart gives the same bytes.
    "text.parse_math": False,  # A $ in a name is literal.
}
# Matplotlib's settings are global, and the leaderboard draws for many users at once.
_DRAW_LOCK = threading.Lock()


@dataclass(frozen=True)
class Chart:
    """A chart. `title` is for its caption and for screen readers; `footnote` is part of the image."""

    title: str
    draw: Callable[["Axes"], None]
    height_inches: float = 3.2
    footnote: str = ""

    def to_svg(self) -> str:
        """Return an `<svg>` element with a transparent background that shrinks to fit its container."""
        image = io.BytesIO()
        self._render(image, format="svg", transparent=True, metadata={"Date": None})
        text = image.getvalue().decode().partition("<svg")[2]
        text = re.sub(r"<metadata>.*?</metadata>", "", text, count=1, flags=re.DOTALL)
        start = f'<svg role="img" aria-label="{escape(self.title)}" style="width:100%;height:auto"'
        return start + text.replace(_TEXT_COLOR, "currentColor")

    def save(self, path: Path) -> None:
        """Write the chart to `path`, in the format of its suffix: `.svg`, `.png` or `.pdf`."""
        dates: dict[str, dict[str, None]] = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
        self._render(path, dpi=300, metadata=dates.get(path.suffix))

    def _render(self, target: Path | io.BytesIO, **options: Any) -> None:
        import matplotlib
        from matplotlib.figure import Figure
        from matplotlib.font_manager import fontManager

        installed = set(fontManager.get_font_names())
        fonts = ["DejaVu Sans", *(font for font in _HAN_FONTS if font in installed), "sans-serif"]
        with _DRAW_LOCK, matplotlib.rc_context(_STYLE | {"font.family": fonts}), warnings.catch_warnings():
            if isinstance(target, io.BytesIO):  # The browser supplies missing glyphs.
                warnings.filterwarnings("ignore", "Glyph .* missing")
            footnote = fill(self.footnote, _FOOTNOTE_COLUMNS)
            height = self.height_inches + 0.13 * len(footnote.splitlines())
            figure = Figure((_WIDTH_INCHES, height), layout="constrained")
            if footnote:
                figure.supxlabel(footnote, x=0.01, ha="left", fontsize=7.5)
            self.draw(figure.subplots())
            figure.savefig(target, **options)


class Dot(NamedTuple):
    """A rate or a difference, with its interval if it has one."""

    value: float | None
    interval: Sequence[float] | None = None


class Point(NamedTuple):
    """A system's speed and rate. One that is not comparable with the others never joins the Pareto front."""

    name: str
    speed: float
    rate: float
    interval: Sequence[float] | None = None
    is_comparable: bool = True


def plot_histogram(series: Mapping[str, Sequence[float]], x_label: str, y_label: str = "Clips") -> Chart:
    """Return a stacked histogram of `series`. Outliers are counted in the last bar."""

    def draw(axes: "Axes") -> None:
        values = np.concatenate([np.zeros(0), *map(np.asarray, series.values())])
        limit = min(values.max(), 2 * np.quantile(values, 0.99)) if values.any() else 1.0
        edges = np.linspace(values.min(initial=0), limit, int(np.clip(2 * len(values) ** 0.5, 8, 40)) + 1)
        bottom = np.zeros(len(edges) - 1)
        for name, color in zip(series, _get_colors(len(series)), strict=True):
            top = bottom + np.histogram(np.minimum(series[name], limit), edges)[0]
            axes.stairs(top, edges, baseline=bottom, fill=True, color=color, label=_wrap_name(name))
            bottom = top
        outlier_count = int((values > limit).sum())
        note = f"; the last bar includes {outlier_count:,} up to {values.max():,.0f}" if outlier_count else ""
        axes.set(xlabel=x_label + note, ylabel=y_label, xlim=(edges[0], limit))
        axes.locator_params("y", integer=True)
        axes.grid(axis="y")
        if len(series) > 1:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, handlelength=1, reverse=True)

    return Chart(f"{y_label} by {x_label[:1].lower()}{x_label[1:]}", draw, 2.6)


def plot_lines(series: Mapping[str, Sequence[tuple[float, float]]], x_label: str, y_label: str) -> Chart:
    """Return a line through the (x, y) points of each of `series`. Values are plotted as given."""

    def draw(axes: "Axes") -> None:
        for (name, points), color in zip(series.items(), _get_colors(len(series)), strict=True):
            xs, ys = [x for x, _ in points], [y for _, y in points]
            axes.plot(xs, ys, color=color, marker="o" if len(xs) < 30 else "", ms=4, label=_wrap_name(name))
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.grid()
        if len(series) > 1:
            axes.legend(fontsize=8)

    return Chart(f"{y_label} against {x_label}", draw)


def plot_intervals(
    names: Sequence[str], series: Mapping[str, Sequence[Dot]], x_label: str, footnote: str = ""
) -> Chart:
    """Return a row for each of `names`, with a dot and its interval for each of `series`."""
    known = [dot for dots in series.values() for dot in dots if dot.value is not None]
    if not all(dot.interval for dot in known):
        footnote = f"Hollow: not enough data for an interval. {footnote}"

    def draw(axes: "Axes") -> None:
        limit = _compute_interval_limit(known)
        offsets = (np.arange(len(series)) - (len(series) - 1) / 2) * 0.3
        colors = _get_colors(len(series))
        for (label, dots), offset, color in zip(series.items(), offsets, colors, strict=True):
            xs, ys, face_colors = [], [], []
            for row, dot in enumerate(dots):
                if dot.value is None:
                    continue
                xs.append(100 * dot.value)
                ys.append(row + offset)
                face_colors.append(color if dot.interval else "none")
                if dot.interval:
                    low, high = ((100 * bound, row + offset) for bound in dot.interval)
                    _draw_interval(axes, low, high, limit, color)
            axes.scatter(xs, ys, s=26, facecolors=face_colors, edgecolors=color, zorder=3)
            axes.plot([], [], "o", color=color, ms=5, label=label)  # The legend's entry is always filled.
        axes.axvline(0, color=_GREY, linewidth=0.8)
        _label_rows(axes, names, x_label, has_legend=len(series) > 1)

    return Chart(x_label, draw, _compute_height(names, 0.14 + 0.1 * len(series)), footnote)


def plot_error_composition(
    names: Sequence[str], rates: Sequence[Sequence[float | None]], rate_name: str = "WER", footnote: str = ""
) -> Chart:
    """Return a bar for each of `names`, made of its substitution, deletion and insertion `rates`."""

    def draw(axes: "Axes") -> None:
        ends, kinds = np.zeros(len(names)), ("Substitutions", "Deletions", "Insertions")
        for kind, widths, color in zip(kinds, 100 * np.array(rates, float).T, _COLORS, strict=False):
            bars = axes.barh(range(len(names)), widths, 0.62, left=ends, color=color, label=kind)
            ends = ends + widths
        axes.bar_label(bars, [f"{end:.1f}" for end in ends], padding=3, fontsize=8)
        axes.set_xlim(0, 1.12 * ends.max(initial=1))
        _label_rows(axes, names, f"{rate_name} (%)", has_legend=True)

    return Chart(f"{rate_name} by kind of error", draw, _compute_height(names, 0.26), footnote)


def plot_heat_map(
    names: Sequence[str],
    columns: Sequence[str],
    rates: Sequence[Sequence[float | None]],
    rate_name: str = "WER",
    footnote: str = "",
    symbols: Sequence[Sequence[str]] = (),
) -> Chart:
    """Return a heat map of `rates`, with a row for each of `names`. `symbols` follow the cells' values."""
    is_slanted = max(map(len, columns), default=0) * len(columns) > 44
    size = next((size for max_columns, size in ((7, 8.5), (10, 7.5)) if len(columns) <= max_columns), 5.5)

    def draw(axes: "Axes") -> None:
        shades = np.array([[None if x is None else compute_shade(x) for x in row] for row in rates], float)
        y_edges, x_edges = (np.arange(count + 1) - 0.5 for count in shades.shape)
        axes.pcolormesh(x_edges, y_edges, shades, cmap="Oranges", clim=(0, 1.5))
        for y, x in np.ndindex(shades.shape):
            if (rate := rates[y][x]) is None:
                axes.text(x, y, "–", ha="center", va="center", color=_TEXT_COLOR, in_layout=False)
            elif len(columns) <= _MAX_COLUMNS_WITH_VALUES:
                text = f"{100 * rate:.{0 if rate >= 1 else 1}f}{symbols[y][x] if symbols else ''}"
                axes.text(x, y, text, ha="center", va="center", color="black", size=size, in_layout=False)
        _label_rows(axes, names, f"{rate_name} (%); darker is worse", has_legend=False)
        slant = _SLANTED_TICKS if is_slanted else {}
        axes.set_xticks(range(len(columns)), map(_wrap_name, columns), size=size + 0.5, **slant)
        axes.grid(False)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)

    height = _compute_height(names, 0.3) + (0.4 if is_slanted else 0)
    return Chart(f"{rate_name} of each system", draw, height, footnote)


def plot_speed(
    points: Sequence[Point], speed_label: str, rate_name: str = "WER", footnote: str = ""
) -> Chart:
    """Return the rates of `points` against their speeds, with the Pareto front."""

    def draw(axes: "Axes") -> None:
        front = find_pareto_front(points)
        others = [point for point in points if point not in front]
        limit = _compute_interval_limit([Dot(point.rate, point.interval) for point in points])
        for group, color, label in ((front, _COLORS[0], "Pareto front"), (others, _GREY, "Other systems")):
            speeds, rates = [point.speed for point in group], [100 * point.rate for point in group]
            if group is front and len(front) > 1:
                axes.plot(speeds, rates, "--", color=color, linewidth=1)
            if group:
                axes.scatter(speeds, rates, 30, color, label=label)
            for point in group:
                if point.interval:
                    low, high = ((point.speed, 100 * bound) for bound in point.interval)
                    _draw_interval(axes, low, high, limit, color)
        speeds = [point.speed for point in points]
        axes.set(xlabel=speed_label, ylabel=f"{rate_name} (%)", xlim=(min(speeds) / 2.3, max(speeds) * 2.3))
        axes.set_ylim(0, 1.08 * max(axes.get_ylim()[1], 1))
        _set_log_x(axes)
        axes.grid()
        axes.figure.legend(loc="outside upper right", ncols=2, fontsize=8)
        _label_points(axes, front, others)

    intervals = ", with 95% intervals" if any(point.interval for point in points) else ""
    title = f"{rate_name} against speed{intervals}. Lower right is better"
    return Chart(title, draw, min(2.8 + 0.1 * len(points), 7), footnote)


def find_pareto_front(points: Sequence[Point]) -> list[Point]:
    """Return the comparable `points` that no other beats on both speed and rate, slowest first."""
    front: list[Point] = []
    for point in sorted(points, key=lambda point: (-point.speed, point.rate)):
        is_dominated = front and point.rate >= front[-1].rate
        is_equal = front and (point.speed, point.rate) == (front[-1].speed, front[-1].rate)
        if point.is_comparable and (is_equal or not is_dominated):
            front.append(point)
    return front[::-1]


def compute_shade(rate: float) -> float:
    """Return the tint of `rate`, from 0 to 1. The scale is logarithmic, to separate low rates."""
    return min(log1p(10 * rate) / log1p(10), 1.0)


def _compute_interval_limit(dots: Sequence[Dot]) -> float:
    """Return the percentage at which intervals are clipped. A looping output can make one very wide."""
    ends = [max(map(abs, dot.interval)) for dot in dots if dot.interval]
    max_value = max((abs(dot.value or 0) for dot in dots), default=0)
    return 100 * max(1.6 * max_value, 2 * float(np.median(ends or [0])))


def _draw_interval(
    axes: "Axes", low: tuple[float, float], high: tuple[float, float], limit: float, color: str
) -> None:
    """Draw a horizontal or vertical line from `low` to `high`. An end cut at `limit` gets an arrow."""
    is_vertical = low[0] == high[0]
    axis, arrows = (1, "v^") if is_vertical else (0, "<>")
    ends = np.array([low, high])
    cuts = np.abs(ends[:, axis]) > limit
    ends[:, axis] = ends[:, axis].clip(-limit, limit)
    axes.plot(*ends.T, color=color, linewidth=1.4, solid_capstyle="butt")
    for end, arrow, is_cut in zip(ends, arrows, cuts, strict=True):
        if is_cut:
            axes.plot(*end, marker=arrow, color=color, ms=4)


def _set_log_x(axes: "Axes") -> None:
    """Use plain numbers as ticks: at 1, 2 and 5, or at powers of ten if the axis is long."""
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 2000 else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _label_points(axes: "Axes", front: Sequence[Point], others: Sequence[Point]) -> None:
    """Put each name at the nearest offset where it least covers the dots, the front and other names."""
    from matplotlib.transforms import Bbox

    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    points, scale = [*front, *others], figure.dpi / 72
    pixels = [axes.transData.transform((point.speed, 100 * point.rate)) for point in points]
    occupied = [Bbox([pixel - 3 * scale, pixel + 3 * scale]) for pixel in pixels]
    segments = (np.linspace(start, end, 40) for start, end in pairwise(pixels[: len(front)]))
    front_line = np.concatenate([np.zeros((0, 2)), *segments])
    for point, (x, y) in zip(points, pixels, strict=True):
        name, position = strip_controls(point.name), (point.speed, 100 * point.rate)
        label = axes.annotate(name, position, (0, 0), textcoords="offset points", size=8, va="center")
        width, height = label.get_window_extent().size
        boxes, costs = {}, {}
        for dy, dx in _LABEL_OFFSETS:
            left = x + dx * scale - (width if dx < 0 else 0)
            box = boxes[dx, dy] = Bbox.from_bounds(left, y + dy * scale - height / 2, width, height)
            # Leaving the axes is worse than covering a dot or a name, which is worse than crossing the front.
            costs[dx, dy] = 2 * box.padded(1).count_overlaps(occupied)
            if box.count_contains(front_line):
                costs[dx, dy] += 1
            if axes.bbox.count_contains(box.corners()) < 4:
                costs[dx, dy] += 5
        dx, dy = min(costs, key=costs.__getitem__)
        occupied.append(boxes[dx, dy])
        label.set(position=(dx, dy), ha="left" if dx > 0 else "right")
        if abs(dy) > 9:
            line = {"arrowstyle": "-", "color": _GREY, "linewidth": 0.5, "shrinkA": 0}
            axes.annotate("", position, (dx, dy), textcoords="offset points", arrowprops=line)


def _label_rows(axes: "Axes", names: Sequence[str], x_label: str, *, has_legend: bool) -> None:
    axes.set_yticks(range(len(names)), list(map(_wrap_name, names)))
    axes.set(xlabel=x_label, ylim=(len(names) - 0.5, -0.5))
    axes.tick_params(axis="y", length=0, pad=6)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    if has_legend:
        axes.figure.legend(loc="outside upper right", ncols=3, fontsize=8, handlelength=1)


def _wrap_name(name: str) -> str:
    return fill(strip_controls(name), _NAME_COLUMNS, max_lines=3, placeholder="…")


def _compute_height(names: Sequence[str], row_inches: float) -> float:
    line_count = max((_wrap_name(name).count("\n") + 1 for name in names), default=1)
    return 0.85 + len(names) * max(row_inches, 0.16 * line_count)


def _get_colors(count: int) -> list[str]:
    return list(islice(cycle(_COLORS if count <= len(_COLORS) else _MANY_COLORS), count))
