"""Sheets that stress one part of the formula language each, at any number of rows."""

from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

SheetRows = Iterator[list[float | str]]
_WORDS = ("north", "South", "east", "West", "red", "Green", "blue", "oak", "Elm", "fir")


def _generate_recurrence(row_count: int, random: Random) -> SheetRows:
    yield [random.random(), "=A1"]
    yield from ([random.random(), f"=0.9*B{row - 1}+0.1*A{row}"] for row in range(2, row_count + 1))


def _generate_running_sum(row_count: int, random: Random) -> SheetRows:
    return ([random.random(), f"=SUM($A$1:A{row})"] for row in range(1, row_count + 1))


def _generate_lookups(row_count: int, random: Random) -> SheetRows:
    for row, key in enumerate(random.sample(range(row_count), row_count), 1):
        formula = f"=VLOOKUP(A{row},$C$1:$D${row_count},2,FALSE)"
        yield [random.randrange(row_count), formula, key, random.random()]


def _generate_counts(row_count: int, random: Random) -> SheetRows:
    return (
        [random.randrange(row_count // 10), f"=COUNTIF(A:A,A{row})"]
        for row in range(1, row_count + 1)
    )


def _generate_full_column_sums(row_count: int, random: Random) -> SheetRows:
    """A summary in the last 500 rows, of all of them."""
    for row in range(1, row_count + 1):
        formula = f"=SUMPRODUCT((C:C=A{row})*(D:D>0.5),D:D)" if row > row_count - 500 else ""
        yield [random.choice(_WORDS), formula, random.choice(_WORDS), random.random()]


def _generate_distinct_formulas(row_count: int, random: Random) -> SheetRows:
    """Random formulas over constants and earlier results."""

    def generate_term(formula_row: int, depth: int) -> str:
        if not depth:
            cell = f"A{random.randint(1, row_count)}"
            earlier = f"B{random.randrange(1, formula_row)}" if formula_row > 1 else cell
            return random.choice([cell, cell, earlier, f"{random.uniform(0, 9):.2f}"])
        top = random.randint(1, row_count)
        template = random.choice(
            [
                *("({}+{})/2", "{}-{}", "MIN({}*{},9)", "IF({}>1,{},0)", "ROUND({}+{},2)"),
                *("SQRT(ABS({}*{}))", "MAX({},{})", f"SUM(A{top}:A{top + 9})-{{}}"),
            ]
        )
        return template.format(
            generate_term(formula_row, depth - 1),
            generate_term(formula_row, random.randrange(depth)),
        )

    return (
        [random.random(), f"={generate_term(row, random.randint(1, 2))}"]
        for row in range(1, row_count + 1)
    )


def _generate_chain(row_count: int, random: Random) -> SheetRows:
    """Random formulas that each need one of the few results above."""
    yield [random.random(), "=A1"]
    for row in range(2, row_count + 1):
        template = random.choice(
            [
                *("({0}+{1})/(2+{2})", "IF({0}>{2},{1},{0}/2+{2})", "MAX({0},{1})-{2}/10"),
                *("ROUND({0}*0.9+{2},2)", "SQRT(ABS({0}))+{2}", "EXP(-ABS({0}))*{2}"),
                f"AVERAGE(B{max(1, row - 4)}:B{row - 1})+{{2}}/9",
            ]
        )
        above, cell = f"B{max(1, row - random.randint(1, 5))}", f"A{random.randint(1, row_count)}"
        yield [random.random(), "=" + template.format(above, cell, f"{random.uniform(0, 2):.3f}")]


def _generate_filled_labels(row_count: int, random: Random) -> SheetRows:
    yield ["north", "=A1"]
    for row in range(2, row_count + 1):
        yield [
            random.choice(_WORDS) if random.random() < 0.1 else "",
            f'=IF(A{row}="",B{row - 1},A{row})',
        ]


def _generate_text_formulas(row_count: int, random: Random) -> SheetRows:
    for row in range(1, row_count + 1):
        yield [
            f" {random.choice(_WORDS)}  {random.choice(_WORDS)} {random.randrange(row_count)}",
            f'=UPPER(LEFT(D{row},3))&"-"&TEXT(LEN(A{row}),"000")',
            random.choice(_WORDS),
            f"=TRIM(A{row})",
            f'=SUBSTITUTE(D{row}," ","_")&C{row}',
            f'=IF(ISNUMBER(SEARCH("ee",D{row})),MID(D{row},FIND(" ",D{row})+1,5),C{row})',
        ]


# Title, default row count and row generator. Column B holds results.
SHEETS: dict[str, tuple[str, int, Callable[[int, Random], SheetRows]]] = {
    "recurrence": ("A recurrence down {:,} rows", 100_000, _generate_recurrence),
    "running-sum": ("A running SUM down {:,} rows", 50_000, _generate_running_sum),
    "vlookup": ("{0:,} VLOOKUPs into {0:,} rows", 50_000, _generate_lookups),
    "countif": ("COUNTIF(A:A,A1) down {:,} rows", 20_000, _generate_counts),
    "whole-columns": (
        "500 SUMPRODUCTs of whole columns with {:,} rows",
        20_000,
        _generate_full_column_sums,
    ),
    "different": ("{:,} formulas that all differ", 20_000, _generate_distinct_formulas),
    "chain": ("{:,} formulas that all differ, in a chain", 20_000, _generate_chain),
    "fill-down": ("Labels filled down {:,} rows", 100_000, _generate_filled_labels),
    "text": ("{:,} rows of text formulas", 50_000, _generate_text_formulas),
}


def build_formula_workbook(name: str, path: Path, count: int) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet("Model")
        for row_index, row in enumerate(SHEETS[name][2](count, Random(0))):
            sheet.write_row(row_index, 0, row)
