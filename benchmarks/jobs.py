"""The jobs, each with its peer and its target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from benchmarks import cash_flow, descent, prediction
from benchmarks.batches import build_curve_workbook, write_compound_data
from benchmarks.files import GENERATED_DIRECTORY, build_example, write_titanic_data
from benchmarks.formulas import SHEETS
from benchmarks.tables import write_passenger_data
from benchmarks.timing import Timing, time_script, time_sheetml

OUTPUT = GENERATED_DIRECTORY / "output.xlsx"
TIME_LIMIT_SECONDS = 10
START_UP_ALLOWANCE_SECONDS = 0.4
MAX_COUNTED_EVALUATIONS = 2000


@dataclass(frozen=True)
class Job:
    """sheetml should be `speedup` times as fast as the peer; below 1, that much slower at most."""

    title: str
    build_input: Callable[[], Path]
    time_sheetml: Callable[[Path], Timing]
    peer_name: str
    time_peer: Callable[[Path], Timing]
    speedup: float
    # The limit on sheetml's peak megabytes, as a function of the peer's.
    get_memory_limit: Callable[[float], float] = lambda _: float("inf")
    # The runs of the two sides are interleaved, so that drift in machine speed affects both.
    round_count: int = 1
    # The fraction by which sheetml's objective may exceed the peer's, where that is a target.
    objective_tolerance: float | None = None


@cache
def _time_fit(path: Path) -> Timing:
    return _time_fit_with_options(path)


def _time_fit_with_options(path: Path, *options: object) -> Timing:
    timing = time_sheetml("fit", path, "-o", OUTPUT, *options)
    return replace(timing, output={"objective": timing.output["objective"]["value"]})


def _get_time_limit(_: Path) -> Timing:
    return Timing(TIME_LIMIT_SECONDS, 0, {})


def _get_tour_target(path: Path) -> Timing:
    """Get the time limit, with the length of the shortest tour."""
    return replace(_get_time_limit(path), output=time_script("solve_tour", 1, path=path).output)


def _time_data_fit(path: Path) -> Timing:
    timing = time_sheetml("fit", build_example("titanic"), "--data", path, "-o", OUTPUT)
    return replace(timing, output={"objective": timing.output["objective"]["value"]})


def _time_group_fits(path: Path) -> Timing:
    table = OUTPUT.with_suffix(".csv")
    timing = time_sheetml(
        "fit", build_curve_workbook(), "--data", path, "--by", "Compound", "-o", table
    )
    total = sum(fit["objective"] for fit in timing.output["fits"])
    return replace(timing, output={"objective": total})


def _time_new(template: str, path: Path, options: Sequence[str] = ()) -> Timing:
    timing = time_sheetml(
        "new", template, path, "--target", "Survived", *options, "--fit", "-o", OUTPUT
    )
    return replace(timing, output={"objective": timing.output["objective"]["value"]})


def _time_calc(path: Path) -> Timing:
    return time_sheetml("calc", path, "-o", OUTPUT)


def _time_bootstrap(path: Path) -> Timing:
    timing = time_sheetml("fit", path, "-o", OUTPUT, "--bootstrap", 1000)
    return replace(timing, seconds=timing.output["timings"]["statistics"], output={})


def _time_statsmodels_bootstrap(path: Path) -> Timing:
    timing = time_script("run_bootstrap", path=path, draws=1000)
    return replace(timing, seconds=timing.output["loop"])


def _time_ironcalc(path: Path) -> Timing:
    return time_script("calculate_with_ironcalc", path=path, output=OUTPUT)


@cache
def _read_problem(path: Path) -> dict[str, Any]:
    return {"path": path, **time_script("describe_problem", path=path).output}


def _time_formualizer_fit(path: Path) -> Timing:
    return time_script("fit_with_scipy", engine="formualizer", **_read_problem(path))


def _time_steps(engine: str, path: Path) -> Timing:
    model = {
        key: value for key, value in _read_problem(path).items() if key not in ("sign", "bounded")
    }
    return time_script("measure_steps", engine=engine, **model)


def _time_single_step(engine: str, path: Path) -> Timing:
    timing = _time_steps(engine, path)
    return replace(timing, seconds=timing.output["step"])


def _extrapolate_formualizer_fit(path: Path) -> Timing:
    """Estimate the peer's time as its load time plus its step time for each scipy evaluation.

    The evaluations are counted by running the same scipy call with sheetml as the calculator. The
    count stops soon after `MAX_COUNTED_EVALUATIONS`, which favours the peer.
    """
    step_timing = _time_steps("formualizer", path)
    fit_output = time_script(
        "fit_with_scipy",
        engine="sheetml",
        max_evaluations=MAX_COUNTED_EVALUATIONS,
        **_read_problem(path),
    ).output
    load_seconds = step_timing.seconds - step_timing.output["stepping"]
    return Timing(
        load_seconds + step_timing.output["step"] * fit_output["evaluations"],
        step_timing.megabytes,
        fit_output,
    )


def _time_imports_with_allowance(_: Path) -> Timing:
    timing = time_script("import_scipy_optimize")
    return replace(timing, seconds=timing.seconds + START_UP_ALLOWANCE_SECONDS)


def _create_titanic_jobs(shared: bool) -> dict[str, Job]:
    suffix, form = ("-shared", "shared formulas") if shared else ("", "formulas written out")
    small = partial(build_example, "titanic", shared)
    large, huge = partial(small, rows=100_000), partial(small, rows=1_000_000)
    peer_name, time_peer_step = "formualizer with scipy", partial(_time_single_step, "formualizer")
    jobs = {
        "fit-100k": Job(
            "Fit 100,000 rows",
            large,
            _time_fit,
            peer_name,
            _time_formualizer_fit,
            60,
            lambda peer: peer,
        ),
        "fit-714": Job("Fit 714 rows", small, _time_fit, peer_name, _time_formualizer_fit, 1.5),
        "start-up": Job(
            "Fit 714 rows",
            small,
            _time_fit,
            "importing scipy.optimize, plus 0.4 s",
            _time_imports_with_allowance,
            1,
        ),
        "calc-100k": Job(
            "Open, calculate and save 100,000 rows",
            large,
            _time_calc,
            "IronCalc",
            _time_ironcalc,
            2,
        ),
        "step-100k": Job(
            "Set coefficients and read the objective, 100,000 rows",
            large,
            partial(_time_single_step, "sheetml"),
            "formualizer",
            time_peer_step,
            20,
        ),
        "fit-1m": Job(
            "Fit 1,000,000 rows",
            huge,
            _time_fit,
            "sheetml on 100,000 rows",
            lambda _: _time_fit(large()),
            1 / 12,
            lambda _: 3000,
        ),
    }
    return {name + suffix: replace(job, title=f"{job.title}, {form}") for name, job in jobs.items()}


def _create_large_fit_job(title: str, name: str, **sizes: int) -> Job:
    peer = "formualizer with scipy, extrapolated"
    return Job(
        title,
        partial(build_example, name, **sizes),
        _time_fit,
        peer,
        _extrapolate_formualizer_fit,
        20,
    )


def _create_formula_job(name: str, scale: int, speedup: float) -> Job:
    title, default_rows, _ = SHEETS[name]
    rows = default_rows * scale
    # formualizer rejects the larger recurrence, and needs a minute for the larger COUNTIF.
    factor = scale if name in ("recurrence", "countif") else 1

    def time_peer(_: Path) -> Timing:
        timing = time_script(
            "calculate_with_formualizer",
            1,
            path=build_example(name, count=rows // factor),
            row=rows // factor,
        )
        return replace(timing, seconds=timing.seconds * factor)

    return Job(
        title.format(rows),
        partial(build_example, name, count=rows),
        lambda path: time_sheetml("calc", path, "--get", f"B{rows}", max_runs=1),
        "formualizer" if factor == 1 else f"formualizer on {default_rows:,} rows, times {factor}",
        time_peer,
        speedup,
        round_count=21 if scale == 1 else 7,
    )


_FILLED_SHEETS = ("recurrence", "running-sum", "vlookup", "countif")

_AUDIT_ARGUMENTS = {"explain": ["L2"], "check": []}


def _create_audit_job(command: str) -> Job:
    return Job(
        f"{command}, a fitted workbook of 100,000 rows",
        _build_fitted_workbook,
        lambda path: time_sheetml(command, path, *_AUDIT_ARGUMENTS[command]),
        "sheetml calc, writing nothing",
        partial(time_sheetml, "calc"),
        1 / 1.5,
    )


@cache
def _build_fitted_workbook() -> Path:
    path = GENERATED_DIRECTORY / "titanic-100000.fit.xlsx"
    time_sheetml("fit", build_example("titanic", shared=True, rows=100_000), "-o", path, max_runs=1)
    return path


JOBS = {
    **{
        f"formulas-{name}": _create_formula_job(name, 1, 1 if name in _FILLED_SHEETS else 1 / 2)
        for name in SHEETS
    },
    **{f"formulas-{name}-x10": _create_formula_job(name, 10, 2) for name in _FILLED_SHEETS},
    **_create_titanic_jobs(shared=True),
    **_create_titanic_jobs(shared=False),
    "data-100k": Job(
        "fit --data, 100,000 rows of CSV into the Titanic workbook",
        partial(write_titanic_data, 100_000),
        _time_data_fit,
        "sheetml on a workbook that has those rows",
        lambda _: _time_fit(build_example("titanic", rows=100_000)),
        1,
    ),
    **{
        f"predict-{name}": Job(
            f"predict, 1,000,000 rows to CSV with a model of {row_count:,} rows",
            partial(prediction.build_logistic_model, row_count),
            prediction.time_predict,
            "the limit",
            lambda _: Timing(prediction.MAX_PREDICT_SECONDS, 0, {}),
            1,
            lambda _: prediction.MAX_PREDICT_MEGABYTES,
        )
        for name, row_count in (("10k", 10_000), ("1m", 1_000_000))
    },
    **{f"{command}-100k": _create_audit_job(command) for command in _AUDIT_ARGUMENTS},
    "garch-2500": Job(
        "GARCH, 2,500 rows",
        partial(build_example, "garch"),
        _time_fit,
        "sheetml on the Titanic workbook",
        lambda _: _time_fit(build_example("titanic")),
        1 / 2,
    ),
    "garch-100k": _create_large_fit_job("GARCH, 100,000 rows", "garch", rows=100_000),
    "conjoint": _create_large_fit_job("Conjoint, 30,000 rows", "conjoint", rows=30_000),
    "ratings": _create_large_fit_job(
        "300 ratings from 20,000 games", "ratings", teams=300, games=20_000
    ),
    **{
        f"groups-{count}": Job(
            f"Fit {count:,} dose-response groups",
            partial(write_compound_data, count),
            _time_group_fits,
            "pandas with a loop of curve_fit",
            lambda path: time_script("fit_curves", path=path, output=OUTPUT.with_suffix(".csv")),
            1,
        )
        for count in (1000, 10_000)
    },
    "new-100k": Job(
        "new logistic --fit, 100,000 rows of CSV",
        partial(write_passenger_data, 100_000),
        partial(_time_new, "logistic"),
        "pandas, statsmodels and openpyxl, writing 20 columns of values to sheetml's 24",
        lambda path: time_script("write_logit_workbook", path=path, output=OUTPUT),
        15,
    ),
    "descent": Job(
        f"new linear-descent --fit, {descent.STEP_COUNT} steps on 442 rows",
        descent.write_diabetes_data,
        descent.time_descent,
        "the limit",
        lambda _: Timing(descent.MAX_SECONDS, 0, {}),
        1,
    ),
    "svm-kernel": Job(
        "new svm-kernel --fit, 1,000 rows",
        partial(write_passenger_data, 1000),
        partial(_time_new, "svm-kernel", options=["--standardize"]),
        "pandas and scikit-learn, writing nothing",
        lambda path: time_script("fit_kernel_svm", path=path),
        1 / 10,
    ),
    "trials": Job(
        "100,000 trials of a 60-month cash-flow model, 481 formulas",
        cash_flow.build_cash_flow_model,
        cash_flow.time_trials,
        "a loop over formualizer, scaled from 2,000 trials",
        cash_flow.time_peer_trials,
        100,
        lambda _: cash_flow.MAX_MEGABYTES,
    ),
    "trials-growth": Job(
        "1,000,000 trials of the cash-flow model",
        cash_flow.build_cash_flow_model,
        partial(cash_flow.time_trials, trial_count=10 * cash_flow.TRIAL_COUNT),
        "100,000 trials",
        cash_flow.time_trials,
        1 / 10,
        lambda megabytes: cash_flow.MAX_MEMORY_GROWTH * megabytes,
    ),
    "bootstrap": Job(
        "1,000 bootstrap refits of Titanic",
        partial(build_example, "titanic"),
        _time_bootstrap,
        "the same loop in statsmodels, without its start-up",
        _time_statsmodels_bootstrap,
        1,
    ),
    "restarts": Job(
        "Fit a curve of 100 rows, with restarts that agree",
        partial(build_example, "saturation", rows=100),
        _time_fit_with_options,
        "sheetml with --restarts 0",
        lambda path: _time_fit_with_options(path, "--restarts", 0),
        1 / 2,
    ),
    "control": Job(
        "Optimal control, 2,000 variables and 1,000 nonlinear constraints",
        partial(build_example, "control", periods=1000),
        _time_fit,
        "a time limit",
        _get_time_limit,
        1,
    ),
    "tour": Job(
        "A tour of 60 cities",
        partial(build_example, "tour", cities=60),
        _time_fit,
        "a time limit, and the optimum plus 1%",
        _get_tour_target,
        1,
        objective_tolerance=0.01,
    ),
    "transport": Job(
        "Transport, 10,000 variables",
        partial(build_example, "transport", plants=100, stores=100),
        _time_fit,
        "reading it and calling HiGHS",
        lambda path: time_script("solve_transport", path=path, plants=100, stores=100),
        1 / 2,
    ),
}
