"""Every kind of error is injected into every example that it applies to."""

from collections import Counter

import pytest

import sheetml
from sheetml.audit.lint import saved_problem
from sheetml.audit.lint.registry import check_workbook
from sheetml.engine import Calculator
from tests.audit.lint.injected_errors import INJECTORS, Mutant
from tests.workbook_files import WORKBOOKS

EXAMPLES = sorted(WORKBOOKS.glob("*.xlsx"))


@pytest.fixture(scope="module")
def fitted_books(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fitted")
    return [
        sheetml.load(sheetml.fit(path, output=directory / path.name).output) for path in EXAMPLES
    ]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_has_no_findings(path):
    assert sheetml.check(path).findings == ()


def test_a_fitted_example_has_no_findings(fitted_books):
    assert [finding for book in fitted_books for finding in sheetml.check(book).findings] == []


def test_injected_errors_are_reported_at_their_cells(fitted_books, monkeypatch):
    # Most errors move the optimum, and the search for it would take most of this test's time.
    monkeypatch.setattr(saved_problem, "MAX_SEARCH_ITERATIONS", 3)
    injected_counts, detected_counts, missed = Counter(), Counter(), []
    for book_index, book in enumerate(fitted_books):
        book.calculate()
        for injector_index, inject in enumerate(INJECTORS):
            mutant = Mutant(book.workbook, [book_index, injector_index])
            # A model that runs across the columns has no filled-down formula to alter.
            if mutant.fills and (expected := inject(mutant)):
                rules, cells = expected
                calculator = Calculator(mutant.workbook)
                calculator.calculate()
                findings = check_workbook(calculator)
                injected_counts[inject] += 1
                if any(
                    finding.rule in rules.split() and finding.cell in cells for finding in findings
                ):
                    detected_counts[inject] += 1
                else:
                    missed.append((book.path.name, inject.__name__, str(cells[0])))
    assert set(detected_counts) == set(INJECTORS)
    assert detected_counts.total() >= 0.95 * injected_counts.total(), missed
