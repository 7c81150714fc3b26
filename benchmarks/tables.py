"""Synthetic data files for the templates' jobs."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.files import GENERATED_DIRECTORY


def write_passenger_data(row_count: int) -> Path:
    """Write an id, one text column, four of numbers and a target of two classes."""
    path = GENERATED_DIRECTORY / f"passengers-{row_count}.csv"
    if not path.exists():
        GENERATED_DIRECTORY.mkdir(exist_ok=True)
        random = np.random.default_rng(0)
        frame = pd.DataFrame(
            {
                "Id": np.arange(row_count) + 1,
                "Class": random.integers(1, 4, row_count),
                "Sex": random.choice(["female", "male"], row_count),
                "Age": random.integers(1, 80, row_count),
                "Family": random.poisson(0.8, row_count),
                "Fare": random.gamma(1.5, 20, row_count).round(2),
            }
        )
        log_odds = (
            4 - frame.Class - 2.5 * (frame.Sex == "male") - 0.03 * frame.Age + 0.004 * frame.Fare
        )
        frame.assign(Survived=1 * (random.logistic(size=row_count) < log_odds)).to_csv(
            path, index=False
        )
    return path
