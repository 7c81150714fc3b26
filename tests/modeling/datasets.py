"""Real data sets, and short ways to fit templates to them and read the results."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

import sheetml
from sheetml.modeling.roles import Roles
from tests.workbook_files import WORKBOOKS

# Templates as they were shipped in template format 1.
FORMAT_1_DIRECTORY = Path(__file__).with_name("format_1")


@cache
def _load(name):
    if name == "titanic":
        frame = pd.read_csv(WORKBOOKS / "builders" / "titanic.csv")
        return frame.drop(columns="PassengerId").rename(columns={"Survived": "target"})
    options = {"scaled": False} if name == "diabetes" else {}
    bunch = getattr(datasets, f"load_{name}")(as_frame=True, **options)
    labels = bunch.target_names[bunch.target] if name == "iris" else bunch.target
    return bunch.data.assign(target=labels)


def load_dataset(name):
    """titanic, iris, wine, breast_cancer or diabetes, with a column called target."""
    return _load(name).copy()


def split_features_and_target(frame):
    return frame.drop(columns="target").to_numpy(float), frame["target"].to_numpy()


def fit_template(template, frame, **options):
    return sheetml.new(template, frame, target="target", fit=True, **options)


def get_coefficients(result):
    return result.parameters["value"].to_numpy()


def read_role_values(result, role):
    """The values that have a role: flat for one column or row, else a matrix."""
    area = Roles(result.book.workbook)[role]
    return np.array(result.book[str(area)]).squeeze()


def generate_passengers(rows=200, seed=0):
    """Made-up data with an id, a name, text columns and gaps."""
    random = np.random.default_rng(seed)
    sex = random.choice(["female", "male"], rows)
    port = random.choice(["Cork", "Dover", "Hull"], rows)
    age = random.integers(1, 70, rows).astype(float)
    odds = 1.5 - 2 * (sex == "male") + 0.7 * (port == "Hull") - 0.02 * age
    saved = np.where(random.logistic(size=rows) < odds, "yes", "no")
    age[::17] = np.nan
    return pd.DataFrame(
        {
            "PassengerId": np.arange(rows) + 101,
            "Name": [f"Passenger {n}" for n in range(rows)],
            "Sex": sex,
            "Age": age,
            "Port": port,
            "Fare": random.gamma(2, 15, rows).round(2),
            "target": saved,
        }
    )
