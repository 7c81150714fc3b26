"""The inputs of the jobs of `predict`."""

from functools import cache
from pathlib import Path

from benchmarks.files import GENERATED_DIRECTORY
from benchmarks.tables import write_passenger_data
from benchmarks.timing import Timing, time_sheetml

SCORED_ROW_COUNT = 1_000_000
MAX_PREDICT_SECONDS = 15
MAX_PREDICT_MEGABYTES = 1500


@cache
def build_logistic_model(training_row_count: int) -> Path:
    path = GENERATED_DIRECTORY / f"logistic-{training_row_count}.xlsx"
    options = ["--target", "Survived", "--fit", "-o", path]
    time_sheetml("new", "logistic", write_passenger_data(training_row_count), *options, max_runs=1)
    return path


def time_predict(model: Path) -> Timing:
    data = write_passenger_data(SCORED_ROW_COUNT)
    return time_sheetml("predict", model, data, "-o", GENERATED_DIRECTORY / "scored.csv")
