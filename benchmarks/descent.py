"""Gradient descent by a template's own formulas, which are recalculated at every step."""

from dataclasses import replace
from pathlib import Path

from benchmarks.files import GENERATED_DIRECTORY
from benchmarks.timing import Timing, time_sheetml

MAX_SECONDS = 2
STEP_COUNT = 500


def write_diabetes_data() -> Path:
    """Write scikit-learn's diabetes data: 442 rows of ten features and a target."""
    from sklearn.datasets import load_diabetes

    path = GENERATED_DIRECTORY / "diabetes.csv"
    GENERATED_DIRECTORY.mkdir(exist_ok=True)
    load_diabetes(as_frame=True).frame.to_csv(path, index=False)
    return path


def time_descent(path: Path) -> Timing:
    options = ["--target", "target", "--set", f"steps={STEP_COUNT}", "--fit"]
    output_path = GENERATED_DIRECTORY / "output.xlsx"
    timing = time_sheetml("new", "linear-descent", path, *options, "-o", output_path)
    return replace(timing, output={"objective": timing.output["objective"]["value"]})
