"""The statistical and forecast options of `fit`, `new` and `report`."""

import click

from sheetml.cli.common_options import combine_options

FRACTION_TYPE = click.FloatRange(0, 1, min_open=True, max_open=True)
# As in `stats.ObjectiveKind`, which is not imported so that --help needs no numpy.
OBJECTIVE_KINDS = (
    "squares",
    "chi-square",
    "log-likelihood",
    "log10-likelihood",
    "deviance",
    "mean-log-likelihood",
    "partial-log-likelihood",
    "other",
)

level_option = click.option(
    "--level",
    type=FRACTION_TYPE,
    metavar="FRACTION",
    help="The confidence level of all intervals.  [default: 0.95]",
)
add_statistics_options = combine_options(
    click.option(
        "--objective-is",
        type=click.Choice(OBJECTIVE_KINDS),
        metavar="KIND",
        help=f"The kind, if the formulas do not prove it: {', '.join(OBJECTIVE_KINDS)}.",
    ),
    level_option,
    click.option("--robust", is_flag=True, help="Report robust (sandwich) standard errors."),
    click.option("--cluster-by", metavar="RANGE", help="Cluster the standard errors by a column."),
    click.option("--profile", is_flag=True, help="Add profile-likelihood intervals."),
    click.option(
        "--bootstrap",
        type=click.IntRange(min=2),
        metavar="N",
        help="Add percentile intervals from N resamples of the rows.",
    ),
    click.option(
        "--interval",
        multiple=True,
        metavar="RANGE",
        help="Add delta-method intervals for these cells.",
    ),
    click.option("--influence", is_flag=True, help="Report each row's effect on each coefficient."),
    click.option("--observed", metavar="RANGE", help="The observed values, for the metrics."),
    click.option("--predicted", metavar="RANGE", help="The predicted values or probabilities."),
    click.option(
        "--threshold",
        type=click.FloatRange(0, 1),
        metavar="P",
        help="The classification threshold for probabilities.  [default: 0.5]",
    ),
    click.option(
        "--cv", type=click.IntRange(min=2), metavar="K", help="Cross-validate in K folds."
    ),
    click.option(
        "--holdout",
        type=FRACTION_TYPE,
        metavar="FRACTION",
        help="Validate on this fraction of the rows.",
    ),
    click.option(
        "--time-ordered",
        is_flag=True,
        help="Predict each fold from earlier rows only. The default for a recurrence.",
    ),
    click.option(
        "--cv-groups",
        metavar="RANGE",
        help="Hold out together the rows that share this column's value.",
    ),
    click.option(
        "--choose", metavar="CELL=A,B,...", help="Choose a cell's value by cross-validation."
    ),
)
add_forecast_options = combine_options(
    click.option(
        "--horizon",
        type=int,
        metavar="N",
        help="The number of periods that a series template forecasts.  [default: 12]",
    ),
    click.option(
        "--backtest",
        type=int,
        metavar="N",
        help="Refit a series at N earlier origins, and compare with the seasonal naive forecast.",
    ),
)
