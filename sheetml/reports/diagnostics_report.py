"""The sections and the warning that show a fit's standard regression output."""

from collections.abc import Callable

from sheetml.formatting import format_list
from sheetml.grid import Cell
from sheetml.render.document import ReportRow, ReportSection, ReportTable
from sheetml.render.number_styles import NumberStyle, format_confidence_level
from sheetml.stats import Diagnostics, HypothesisTest, Statistics
from sheetml.stats.diagnostics.results import COLLINEAR_VIF

MAX_COLLINEAR_NAMES = 12
_HEADER_STYLES = {"F": NumberStyle.TEST_STATISTIC, "p": NumberStyle.P_VALUE}


def build_diagnostics_sections(diagnostics: Diagnostics) -> list[ReportSection]:
    sections = [_build_tests_section(diagnostics), _build_anova_section(diagnostics)]
    return [section for section in sections if section is not None]


def format_degrees_of_freedom(test: HypothesisTest) -> str:
    """Format the degrees of freedom as "3", or for an F test as "3, 76"."""
    degrees = (test.degrees_of_freedom, test.denominator_degrees_of_freedom)
    return ", ".join(f"{value:.0f}" for value in degrees if value is not None)


def _build_tests_section(diagnostics: Diagnostics) -> ReportSection | None:
    tests = [
        ("F", diagnostics.f_test, "The predictors have no effect"),
        ("Likelihood ratio", diagnostics.likelihood_ratio_test, "The predictors have no effect"),
        ("Hosmer-Lemeshow", diagnostics.hosmer_lemeshow_test, "The probabilities are calibrated"),
        ("Jarque-Bera", diagnostics.jarque_bera_test, "The residuals are normal"),
    ]
    rows: list[ReportRow] = [
        [name, hypothesis, test.statistic, format_degrees_of_freedom(test), test.p_value]
        for name, test, hypothesis in tests
        if test
    ]
    if (statistic := diagnostics.durbin_watson) is not None:
        rows.append(["Durbin-Watson", "No autocorrelation (near 2)", statistic, None, None])
    if not rows:
        return None
    headers = "Test", "Null hypothesis", "Statistic", "df", "p"
    table = ReportTable.from_columns(
        dict(zip(headers, zip(*rows, strict=True), strict=True)), {}, {}
    )
    table = table.with_number_styles(NumberStyle.TEST_STATISTIC, _HEADER_STYLES)
    return ReportSection("Tests", table=table, notes=list_diagnostics_notes(diagnostics))


def list_diagnostics_notes(diagnostics: Diagnostics) -> list[str]:
    notes = []
    if diagnostics.has_intercept is False and diagnostics.anova:
        notes.append("Without an intercept, adjusted R² and F compare the model with 0.")
    elif diagnostics.has_intercept is False and diagnostics.null_log_likelihood is not None:
        notes.append("Without an intercept, the model has no likelihood-ratio test against one.")
    if diagnostics.f_test and diagnostics.f_test != diagnostics.anova[0].f_test:
        notes.append("The F test uses the robust errors; that in the ANOVA table does not.")
    return notes


def _build_anova_section(diagnostics: Diagnostics) -> ReportSection | None:
    rows: list[ReportRow] = [
        [
            row.source,
            row.degrees_of_freedom,
            row.sum_of_squares,
            row.mean_square,
            row.f_test.statistic if row.f_test else None,
            row.f_test.p_value if row.f_test else None,
        ]
        for row in diagnostics.anova
    ]
    table = ReportTable(["Source", "df", "Sum of squares", "Mean square", "F", "p"], rows)
    table = table.with_number_styles(NumberStyle.ALIGNED, _HEADER_STYLES)
    return ReportSection("ANOVA", table=table) if rows else None


def build_effects_section(
    statistics: Statistics, get_label: Callable[[Cell], str]
) -> ReportSection | None:
    coefficients = {
        cell: coefficient
        for cell, coefficient in statistics.diagnostics.coefficients.items()
        if coefficient.odds_ratio is not None or coefficient.marginal_effect is not None
    }
    if not coefficients:
        return None
    effects, level = coefficients.values(), format_confidence_level(statistics.level)
    intervals = [effect.odds_ratio_interval or (None, None) for effect in effects]
    columns: dict[str, ReportRow] = {
        "Name": [get_label(cell) or str(cell) for cell in coefficients],
        "Odds ratio": [effect.odds_ratio for effect in effects],
        f"{level} from": [lower for lower, _ in intervals],
        f"{level} to": [upper for _, upper in intervals],
        "Marginal effect": [effect.marginal_effect for effect in effects],
    }
    legend = {
        "Odds ratio": "the factor by which one more unit multiplies the odds.",
        "Marginal effect": "the prediction's change per unit, averaged over the training rows.",
    }
    table = ReportTable.from_columns(columns, {}, legend)
    return ReportSection("Effects", table=table.with_number_styles(NumberStyle.SIGNIFICANT))


def list_collinearity_warnings(
    diagnostics: Diagnostics, describe_cell: Callable[[Cell], str]
) -> list[str]:
    """Name the coefficients with a high VIF. The optimizer reports exact dependencies."""
    if not (vifs := diagnostics.find_collinear_vifs()):
        return []
    names = format_list(list(map(describe_cell, vifs)), MAX_COLLINEAR_NAMES)
    return [
        f"The predictors are collinear: the VIF is above {COLLINEAR_VIF:g} for {names}, and "
        f"reaches {max(vifs.values()):,.0f}. That widens their intervals, but does not bias the "
        "predictions."
    ]
