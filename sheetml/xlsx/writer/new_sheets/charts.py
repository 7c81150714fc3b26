"""Native Excel charts (DrawingML) on a new sheet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from lxml import etree

from sheetml.grid import Area, Values
from sheetml.xlsx.package import Package
from sheetml.xlsx.xml_parsing import Element, append_child, encode_xstring

# DrawingML measures lengths in English Metric Units, and font sizes in hundredths of a point.
_EMU_PER_POINT = 12_700
_CHART_TITLE_SIZE, _AXIS_TITLE_SIZE = 1200, 1000
_X_AXIS_ID, _Y_AXIS_ID = 1, 2
_GRIDLINE_COLOR, _AXIS_COLOR = "E7E7E7", "BFBFBF"
# The space between bars, in percent of their width.
_GAP_WIDTHS = {"column": 150, "histogram": 5, "bar": 50}

type SeriesMark = Literal["points", "line", "dashes", "joined points"]


@dataclass(frozen=True)
class ChartSeries:
    """The values of `x_area` and `y_area` are cached in the chart, for viewers that need them.

    Without areas, the chart holds the values as literals. In a column chart `x_values` may be
    labels, and `mark` has no effect.
    """

    name: str
    x_area: Area | None
    y_area: Area | None
    x_values: Values
    y_values: Values
    mark: SeriesMark = "points"
    color: str = "1F4E79"
    is_in_legend: bool = True


@dataclass(frozen=True)
class Chart:
    """A chart whose top left corner is at `row` and `column`. Its size is in points.

    A bar chart is horizontal, with its first category on top and its series overlapping.
    """

    title: str
    x_title: str
    y_title: str
    series: Sequence[ChartSeries]
    row: int
    column: int
    width: float = 340
    height: float = 230
    x_limits: tuple[float, float] | None = None
    y_limits: tuple[float, float] | None = None
    kind: Literal["scatter", "column", "histogram", "bar"] = "scatter"
    has_log_x: bool = False
    # The number formats of the axis labels. Empty means General.
    x_format: str = ""
    y_format: str = ""


def add_charts(package: Package, sheet_part: str, charts: Sequence[Chart]) -> str:
    """Add a drawing part and its chart parts, and return the drawing's relationship id."""
    namespace_base = package.get_namespace("drawingml", "")
    namespaces = {
        "xdr": f"{namespace_base}spreadsheetDrawing",
        "a": f"{namespace_base}main",
        "c": f"{namespace_base}chart",
        "r": package.relationships_namespace,
    }
    chart_namespaces = {prefix: namespaces[prefix] for prefix in ("c", "a")}
    drawing = package.register_part(sheet_part, "drawing", "xl/drawings/drawing{}.xml")
    drawing_root = etree.Element(f"{{{namespaces['xdr']}}}wsDr", nsmap=namespaces)
    for chart_number, chart in enumerate(charts, 1):
        relationship = package.register_part(drawing.part, "chart", "xl/charts/chart{}.xml")
        package.write_xml(relationship.part, _build_chart_space(chart, chart_namespaces))
        graphic = _append_anchor(drawing_root, chart, chart_number)
        graphic_data = append_child(graphic, "graphicData", uri=namespaces["c"])
        id_attribute = {f"{{{namespaces['r']}}}id": relationship.id}
        etree.SubElement(graphic_data, f"{{{namespaces['c']}}}chart", id_attribute)
    package.write_xml(drawing.part, drawing_root)
    return drawing.id


def _append_anchor(drawing_root: Element, chart: Chart, chart_number: int) -> Element:
    """Append the anchor and graphic frame of `chart`, and return their empty `graphic` element."""
    anchor = append_child(drawing_root, "oneCellAnchor")
    corner = append_child(anchor, "from")
    coordinates = {"col": chart.column - 1, "colOff": 0, "row": chart.row - 1, "rowOff": 0}
    for tag, coordinate in coordinates.items():
        append_child(corner, tag).text = str(coordinate)
    extent = {"cx": round(chart.width * _EMU_PER_POINT), "cy": round(chart.height * _EMU_PER_POINT)}
    append_child(anchor, "ext", **extent)
    frame = append_child(anchor, "graphicFrame", macro="")
    properties = append_child(frame, "nvGraphicFramePr")
    name, description = f"Chart {chart_number}", encode_xstring(chart.title)
    append_child(properties, "cNvPr", id=chart_number + 1, name=name, descr=description)
    append_child(properties, "cNvGraphicFramePr")
    transform = append_child(frame, "xfrm")
    _append_drawingml_child(transform, "off", x=0, y=0)
    _append_drawingml_child(transform, "ext", **extent)
    append_child(anchor, "clientData")
    return _append_drawingml_child(frame, "graphic")


def _append_drawingml_child(parent: Element, tag: str, **attributes: object) -> Element:
    """Append a child in the main DrawingML namespace, whose prefix is `a`."""
    attribute_texts = {name: str(value) for name, value in attributes.items()}
    return etree.SubElement(parent, f"{{{parent.nsmap['a']}}}{tag}", attribute_texts)


def _append_properties(parent: Element, **properties: object) -> None:
    """Append `<name val="value"/>` for each of `properties`."""
    for tag, value in properties.items():
        append_child(parent, tag, val=value)


def _build_chart_space(chart: Chart, namespaces: dict[str, str]) -> Element:
    """Build the root element of a chart part."""
    root = etree.Element(f"{{{namespaces['c']}}}chartSpace", nsmap=namespaces)
    _append_properties(root, roundedCorners=0)
    chart_element = append_child(root, "chart")
    _append_title(chart_element, chart.title, _CHART_TITLE_SIZE, is_bold=True)
    _append_properties(chart_element, autoTitleDeleted=0)
    plot_area = append_child(chart_element, "plotArea")
    is_column_chart = chart.kind != "scatter"
    is_horizontal = chart.kind == "bar"
    if is_column_chart:
        plot = append_child(plot_area, "barChart")
        _append_properties(
            plot, barDir="bar" if is_horizontal else "col", grouping="clustered", varyColors=0
        )
    else:
        plot = append_child(plot_area, "scatterChart")
        _append_properties(plot, scatterStyle="lineMarker", varyColors=0)
    point_count = max((series.y_values.size for series in chart.series), default=0)
    for index, series in enumerate(chart.series):
        series_element = append_child(plot, "ser")
        _append_properties(series_element, idx=index, order=index)
        append_child(append_child(series_element, "tx"), "v").text = encode_xstring(series.name)
        if is_column_chart:
            _populate_column_series(series_element, series)
        else:
            _populate_scatter_series(series_element, _pad_literal_series(series, point_count))
    if is_column_chart:
        overlap = 100 if is_horizontal else 0
        _append_properties(plot, gapWidth=_GAP_WIDTHS[chart.kind], overlap=overlap)
    _append_properties(plot, axId=_X_AXIS_ID)
    _append_properties(plot, axId=_Y_AXIS_ID)
    x_axis = append_child(plot_area, "catAx" if is_column_chart else "valAx")
    y_axis = append_child(plot_area, "valAx")
    _populate_axis(
        x_axis,
        _X_AXIS_ID,
        chart.x_title,
        chart.x_limits,
        chart.x_format,
        is_horizontal,
        chart.has_log_x,
    )
    _populate_axis(y_axis, _Y_AXIS_ID, chart.y_title, chart.y_limits, chart.y_format, is_horizontal)
    for axis in plot_area.iterfind("{*}valAx"):
        _append_properties(axis, crossBetween="between" if is_column_chart else "midCat")
    if len(chart.series) > 1:
        _populate_legend(append_child(chart_element, "legend"), chart.series)
    _append_properties(chart_element, plotVisOnly=0)
    return root


def _pad_literal_series(series: ChartSeries, point_count: int) -> ChartSeries:
    """Repeat the last point of a `series` of literals until it has `point_count` points.

    LibreOffice keeps all literals of a chart in one table. It erases a series that a longer one
    follows, and extends a shorter one with points at (0, 0).
    """
    if series.y_area or not series.y_values.size:
        return series
    indices = np.arange(point_count).clip(max=series.y_values.size - 1)
    x_values, y_values = series.x_values.reshape(-1), series.y_values.reshape(-1)
    return replace(series, x_values=x_values[indices], y_values=y_values[indices])


def _populate_legend(legend: Element, all_series: Sequence[ChartSeries]) -> None:
    _append_properties(legend, legendPos="b")
    for index, series in enumerate(all_series):
        if not series.is_in_legend:
            _append_properties(append_child(legend, "legendEntry"), idx=index, delete=1)
    _append_properties(legend, overlay=0)


def _populate_axis(
    axis: Element,
    axis_id: int,
    title: str,
    limits: tuple[float, float] | None,
    number_format: str,
    is_transposed: bool,
    is_logarithmic: bool = False,
) -> None:
    is_x_axis = axis_id == _X_AXIS_ID
    _append_properties(axis, axId=axis_id)
    scaling = append_child(axis, "scaling")
    if is_logarithmic:
        _append_properties(scaling, logBase=10)
    _append_properties(scaling, orientation="maxMin" if is_transposed and is_x_axis else "minMax")
    if limits:
        _append_properties(scaling, max=limits[1], min=limits[0])
    _append_properties(axis, delete=0, axPos="b" if is_x_axis != is_transposed else "l")
    gridlines = append_child(axis, "majorGridlines")
    _append_line(append_child(gridlines, "spPr"), _GRIDLINE_COLOR, width_points=0.5)
    if title:
        _append_title(axis, title, _AXIS_TITLE_SIZE, is_bold=False)
    append_child(axis, "numFmt", formatCode=number_format or "General", sourceLinked=0)
    _append_properties(axis, majorTickMark="none", minorTickMark="none", tickLblPos="low")
    _append_line(append_child(axis, "spPr"), _AXIS_COLOR, width_points=0.75)
    _append_properties(axis, crossAx=_Y_AXIS_ID if is_x_axis else _X_AXIS_ID, crosses="autoZero")


def _append_title(parent: Element, text: str, font_size: int, is_bold: bool) -> None:
    title = append_child(parent, "title")
    rich_text = append_child(append_child(title, "tx"), "rich")
    _append_drawingml_child(rich_text, "bodyPr")
    run = append_child(_append_drawingml_child(rich_text, "p"), "r")
    append_child(run, "rPr", sz=font_size, b=int(is_bold))
    append_child(run, "t").text = encode_xstring(text)
    _append_properties(title, overlay=0)


def _append_line(
    shape_properties: Element, color: str, width_points: float, is_dashed: bool = False
) -> None:
    """Append a line style, which is invisible if `color` is empty."""
    line = _append_drawingml_child(shape_properties, "ln", w=round(width_points * _EMU_PER_POINT))
    if color:
        _append_solid_fill(line, color)
    else:
        append_child(line, "noFill")
    if is_dashed:
        _append_properties(line, prstDash="dash")


def _append_solid_fill(parent: Element, color: str) -> None:
    _append_properties(_append_drawingml_child(parent, "solidFill"), srgbClr=color)


def _populate_column_series(element: Element, series: ChartSeries) -> None:
    _append_solid_fill(append_child(element, "spPr"), series.color)
    _append_properties(element, invertIfNegative=0)
    categories = append_child(element, "cat")
    _append_data_source(categories, series.x_area, series.x_values, allow_text=True)
    _append_data_source(append_child(element, "val"), series.y_area, series.y_values)


def _populate_scatter_series(element: Element, series: ChartSeries) -> None:
    has_markers = series.mark in ("points", "joined points")
    line_color = "" if series.mark == "points" else series.color
    is_dashed = series.mark == "dashes"
    _append_line(append_child(element, "spPr"), line_color, width_points=1.5, is_dashed=is_dashed)
    marker = append_child(element, "marker")
    _append_properties(marker, symbol="circle" if has_markers else "none")
    if has_markers:
        _append_properties(marker, size=4)
        shape_properties = append_child(marker, "spPr")
        _append_solid_fill(shape_properties, series.color)
        _append_line(shape_properties, "", width_points=0.5)
    _append_data_source(append_child(element, "xVal"), series.x_area, series.x_values)
    _append_data_source(append_child(element, "yVal"), series.y_area, series.y_values)
    _append_properties(element, smooth=0)


def _append_data_source(
    parent: Element, area: Area | None, values: Values, allow_text: bool = False
) -> None:
    """Append a reference to `area` with `values` as its cache, or else `values` as literals."""
    is_text = allow_text and values.texts is not None
    tag_prefix = "str" if is_text else "num"
    if area:
        reference = append_child(parent, f"{tag_prefix}Ref")
        append_child(reference, "f").text = encode_xstring(area.absolute_reference)
        points = append_child(reference, f"{tag_prefix}Cache")
    else:
        points = append_child(parent, f"{tag_prefix}Lit")
    _append_properties(points, ptCount=values.size)
    for index, value in enumerate(values.to_scalars()):
        is_number = isinstance(value, float) and math.isfinite(value)
        if is_number or (is_text and isinstance(value, str)):
            point = append_child(points, "pt", idx=index)
            append_child(point, "v").text = encode_xstring(str(value))
