from lxml import html

from sheetml.render import ReportSection, ReportTable, render_text
from sheetml.render.notebook_html import render_html


def test_wide_and_combining_characters_are_aligned():
    rows = [["切片", 1.5], ["ที่นั่ง", 22.0], ["age", -1 / 3]]
    assert render_text(
        [ReportSection("", table=ReportTable(["Name", "Final"], rows))]
    ).splitlines() == [
        "Name          Final",
        "切片            1.5",
        "ที่นั่ง              22",
        "age   -0.3333333333",
    ]


def test_control_characters_and_markup_are_escaped():
    unsafe_text = "<script>\x1b[2J\n=1+1"
    sections = [
        ReportSection(
            unsafe_text,
            [(unsafe_text, unsafe_text)],
            ReportTable([unsafe_text], [[unsafe_text]]),
            [unsafe_text],
        )
    ]
    assert "\x1b" not in render_text(sections)
    assert len(render_text(sections).splitlines()) == 5
    assert not html.fromstring(render_html(sections)).findall(".//script")
    assert render_html(sections).count("&lt;script&gt;") == 6


def test_long_table_is_truncated_unless_show_all_rows():
    rows = [[float(n)] for n in range(1000)]
    for render in (render_text, render_html):
        assert "980 more rows" in render([ReportSection("", table=ReportTable(["n"], rows))])
        assert "999" in render(
            [ReportSection("", table=ReportTable(["n"], rows, show_all_rows=True))]
        )
