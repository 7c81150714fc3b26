"""The options that define the problem and control the optimizer."""

import click

from sheetml.cli.common_options import combine_options, time_limit_option

add_problem_options = combine_options(
    click.option("--maximize", metavar="CELL", help="The objective cell to maximize."),
    click.option("--minimize", metavar="CELL", help="The objective cell to minimize."),
    click.option(
        "--reach",
        multiple=True,
        metavar="CELL=VALUE",
        help="The objective cell and its target value. Repeat it to solve several equations.",
    ),
    click.option("--vary", multiple=True, metavar="RANGE", help="The variable cells."),
    click.option(
        "--subject-to",
        multiple=True,
        metavar="CONSTRAINT",
        help='Such as "B2:G2>=0", "C9<=D9" or "B2:G2=integer". Replaces those saved.',
    ),
    click.option("--allow-negative", is_flag=True, help="Turn off Solver's non-negative option."),
    click.option("--relax-integers", is_flag=True, help="Ignore the integer constraints."),
)
add_solver_options = combine_options(
    click.option(
        "--method",
        default="auto",
        metavar="NAME",
        help="auto, least-squares, trust-exact, slsqp, trust-constr, l-bfgs-b, "
        "differential-evolution, highs, clarabel or newton.  [default: auto]",
    ),
    click.option(
        "--restarts",
        type=click.IntRange(min=0),
        metavar="N",
        help="The number of further start points.  [default: until their optima agree]",
    ),
    click.option(
        "--gap", type=float, metavar="FRACTION", help="Stop an integer model at this relative gap."
    ),
    time_limit_option,
    click.option("--verbose", is_flag=True, help="Log each iteration on standard error."),
)
