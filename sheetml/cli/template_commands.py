"""The commands for templates: templates, new, predict and compare."""

from typing import Any

import click

import sheetml as api
from sheetml.cli.common_options import (
    PATH_TYPE,
    encoding_option,
    json_option,
    seed_option,
    sheet_option,
)
from sheetml.cli.output import (
    EXIT_SUCCESS,
    get_exit_code,
    print_fit_result,
    print_json,
    print_result,
)
from sheetml.cli.progress import show_progress
from sheetml.cli.solver_options import add_solver_options
from sheetml.cli.statistics_options import add_forecast_options, level_option

data_sheet_option = click.option(
    "--data-sheet", metavar="NAME", help="The sheet, if DATA is a workbook."
)
as_is_option = click.option(
    "--as-is", is_flag=True, help="Use a workbook that was never fitted, or has changed since."
)


def _complete_template_name(
    _context: click.Context, _parameter: click.Parameter, prefix: str
) -> list[str]:
    from sheetml.modeling.catalog import list_builtin_templates

    return [name for name in list_builtin_templates() if name.startswith(prefix)]


@click.command()
@click.argument("name", required=False, shell_complete=_complete_template_name)
@click.option("--copy", type=PATH_TYPE, help="Write a copy of the template, to edit in Excel.")
@json_option
def templates(name: str | None, copy: str | None, as_json: bool) -> int:
    """List the templates, or print one (or any workbook) as text.

    \b
    Examples:
      sheetml templates
      sheetml templates logistic
      sheetml templates logistic --copy mine.xlsx
    """
    result = api.templates(name, copy=copy)
    if as_json:
        print_json(result.to_dict())
    else:
        click.echo(result)
    return EXIT_SUCCESS


@click.command()
@click.argument("template", shell_complete=_complete_template_name)
@click.argument("data", type=PATH_TYPE, required=False)
@click.option("--target", metavar="COLUMN", help="The column to predict.")
@click.option(
    "--features",
    metavar="A,B,...",
    multiple=True,
    help='Columns, or formulas such as "[Age]^2" or "[Job]*[Age]".  [default: all suitable]',
)
@click.option(
    "--categories",
    metavar="A,B,...",
    multiple=True,
    help="Numeric columns to treat as categorical.",
)
@click.option(
    "--base-level",
    metavar="COLUMN=LEVEL",
    multiple=True,
    help="The level that the others are compared with.  [default: the first in order]",
)
@click.option(
    "--positive",
    metavar="LABEL",
    help="The positive class.  [default: the last; in a scorecard, the rarer]",
)
@click.option("--id", metavar="COLUMN", help="The column that identifies the rows.")
@click.option(
    "--date",
    metavar="COLUMN",
    help='The time order: a column, "Year,Month" or none.  [default: the only date column]',
)
@click.option("--weight", metavar="COLUMN", help="The column of row weights.")
@click.option(
    "--column", metavar="NAME=COLUMN", multiple=True, help="A column that the template asks for."
)
@click.option("--formula", metavar="TEXT", help='A curve, such as "a*EXP(-b*[Months])".')
@click.option(
    "--fill-gaps",
    is_flag=True,
    help="Impute missing values from training rows.",
)
@click.option(
    "--test-size", type=float, metavar="FRACTION", help="Hold out this fraction, such as 0.2."
)
@click.option("--test-where", metavar="CONDITION", help='Hold out rows, as in "Year>=2024".')
@click.option("--standardize/--no-standardize", default=None, help="Centre and scale the features.")
@add_forecast_options
@level_option
@click.option("--set", multiple=True, metavar="NAME=VALUE", help="Change a setting or a cell.")
@data_sheet_option
@encoding_option
@click.option("--fit", is_flag=True, help="Fit the model too.")
@add_solver_options
@seed_option
@click.option(
    "-o", "--output", type=PATH_TYPE, help="The workbook to write.  [default: DATA-TEMPLATE.xlsx]"
)
@click.option("--in-place", is_flag=True, help="Write the result into TEMPLATE itself.")
@json_option
def new(
    template: str,
    data: str | None,
    features: tuple[str, ...],
    output: str | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Make a model workbook from a template and a CSV, Excel or Parquet file.

    TEMPLATE is a name from `sheetml templates`, or a workbook made from one.

    \b
    Examples:
      sheetml new logistic train.csv --target Survived --test-size 0.2 --fit -o model.xlsx
      sheetml new ridge houses.xlsx --target Price --set penalty=10 --standardize --fit
      sheetml new model.xlsx train.csv --features "Sex,Age,[Age]^2" --fit -o wider.xlsx
    """
    with show_progress():
        result = api.new(
            template, data, features=features or None, output=output or True, **options
        )
    if isinstance(result, api.FitResult):
        return print_fit_result(result, as_json)
    print_result(result, as_json)
    return get_exit_code(has_warnings=bool(result.not_calculated))


@click.command()
@click.argument("fitted", type=PATH_TYPE)
@click.argument("data", type=PATH_TYPE)
@click.option("-o", "--output", type=PATH_TYPE, help="The .xlsx or .csv file to write.")
@click.option("--intervals", is_flag=True, help="Add confidence and prediction intervals.")
@click.option("--level", type=float, help="Their coverage; by default the fit's, or 0.95.")
@click.option("--inverse", metavar="COLUMN", help="Solve each row for this input.")
@click.option("--get", metavar="COLUMN", multiple=True, help="Return only these row formulas.")
@click.option("--sheet", metavar="NAME", help="The sheet of the model, if there are several.")
@click.option("--predicted", metavar="RANGE", help="The predictions, if they are not detected.")
@click.option("--observed", metavar="RANGE", help="The values that --predicted estimates.")
@data_sheet_option
@encoding_option
@as_is_option
@json_option
def predict(fitted: str, data: str, as_json: bool, **options: Any) -> int:
    """Score new rows with the row formulas of a fitted workbook.

    \b
    Examples:
      sheetml predict model.xlsx new.csv -o scored.xlsx
      sheetml predict model.xlsx new.csv --intervals -o scored.csv
      sheetml predict curve.xlsx unknowns.csv --inverse Dose
    """
    with show_progress():
        result = api.predict(fitted, data, **options)
    print_result(result, as_json)
    return get_exit_code(has_warnings=bool(result.unscored))


@click.command()
@click.argument("fitted", type=PATH_TYPE, nargs=-1, required=True)
@sheet_option
@as_is_option
@json_option
def compare(fitted: tuple[str, ...], sheet: str | None, as_is: bool, as_json: bool) -> int:
    """Compare fitted models: AIC, BIC, tests of nested models, and metrics.

    \b
    Example:
      sheetml compare logistic.xlsx svm.xlsx bayes.xlsx
    """
    with show_progress():
        result = api.compare(*fitted, sheet=sheet, as_is=as_is)
    print_result(result, as_json)
    return EXIT_SUCCESS


COMMANDS = [templates, new, predict, compare]
