"""The labels of the Roles sheet, as docs/writing-templates.md defines them.

The values are read back from users' workbooks, so a renamed one needs an alias. A value
is a `str`; use `.value` to write one to a cell or to format it with `!r`.
"""

from enum import StrEnum

ROLES_SHEET = "Roles"
# The defined name by which a format 2 template reads the weights: their column, or 1.
WEIGHT_NAME = "weight"


class RoleName(StrEnum):
    """A label in the first column of the Roles sheet."""

    # Columns of the data rows.
    ID = "id"
    TRAIN = "train"
    WEIGHT = "weight"
    TARGET = "target"
    PREDICTION = "prediction"
    FORMULA = "formula"
    OUTPUT = "output"
    INPUTS = "inputs"
    FEATURES = "features"
    PROBABILITY = "probability"

    # Other ranges.
    HEADERS = "headers"
    COLUMN_NOTES = "notes"
    CALCULATOR_ROW = "case"
    CALCULATOR_INPUTS = "calculator inputs"
    CALCULATOR_OUTPUTS = "calculator outputs"
    CALCULATOR_STEPS = "calculator steps"
    INPUT_HEADERS = "input headers"
    FEATURE_HEADERS = "feature headers"
    CENTERS = "centers"
    SCALES = "scales"
    CLASSES = "classes"
    FEATURE_SOURCES = "sources"
    FEATURE_LEVELS = "levels"
    BASE_LEVELS = "base levels"
    IMPUTED_VALUES = "imputed values"
    BINS = "bins"
    PARAMETERS = "parameters"
    FORMULA_TEXT = "formula text"
    COEFFICIENTS = "coefficients"
    UNSTANDARDIZED_COEFFICIENTS = "in units"
    COST = "cost"
    STATE = "state"
    NEXT_STATE = "next"
    STOP = "stop"
    CONVERGED = "converged"
    LOGGED_CELLS = "watch"
    LOG_FILTER = "watch where"
    LOG = "log"
    ERROR_MESSAGE = "error"
    WARNING = "warning"
    FORECAST = "forecast"
    FORECAST_DATES = "forecast dates"
    FORECAST_LOWER = "forecast lower"
    FORECAST_UPPER = "forecast upper"
    FORECAST_OUTPUT = "forecast output"
    INITIAL_SEASONS = "initial seasons"

    # The members of `RoleFamily.REPEAT` that sheetml looks up by name.
    DATA_ROWS = "each row"
    INPUT_REPEAT = "each input"
    FEATURE_REPEAT = "each feature"
    LISTED_BIN_REPEAT = "each listed bin"
    CLASS_REPEAT = "each class"
    PARAMETER_REPEAT = "each parameter"
    SEASON_REPEAT = "each season"
    HORIZON_REPEAT = "each horizon"
    SUPPORT_VECTOR_REPEAT = "each support vector"

    # Roles whose value is a keyword. `START` may also refer to a range of start values.
    ENCODING = "encoding"
    ORDER = "order"
    METRICS = "metrics"
    START = "start"
    POSITIVE_CLASS = "positive class"
    OBJECTIVE_KIND = "objective is"

    # Roles with any value. `new` and `fit` write most of these.
    TEMPLATE_FORMAT = "template format"
    TEMPLATE_NAME = "name"
    EXCLUDED_ROW_COUNT = "rows left out"
    FIT_CHECKSUM = "fitted"
    DATE_COLUMN = "date"
    TEST_CONDITION = "test where"
    TEST_SIZE = "test size"
    SPLIT_SEED = "split seed"
    WEIGHT_SOURCE = "weight from"


# The labels that template format 1 has for some roles.
ROLE_ALIASES = {
    "fills": RoleName.IMPUTED_VALUES,
    "refusal": RoleName.ERROR_MESSAGE,
    "bands": RoleName.BINS,
    "each band": "each bin",
}


class RoleFamily(StrEnum):
    """The first word of the roles that take a qualifier, such as "each feature"."""

    REPEAT = "each"
    REQUIRES_SETTING = "needs"
    COLUMN = "column"
    UNIT = "unit"
    TABLE = "table"

    def format_role_name(self, qualifier: str) -> str:
        return f"{self} {qualifier}"


class RepeatKind(StrEnum):
    """The qualifiers of `RoleFamily.REPEAT` that sheetml sizes. A template may define others."""

    ROW = "row"
    INPUT = "input"
    FEATURE = "feature"
    CLASS = "class"
    NON_REFERENCE_CLASS = "other class"
    DECISION_BOUNDARY = "boundary"
    BIN = "bin"
    LISTED_BIN = "listed bin"
    PARAMETER = "parameter"
    SEASON = "season"
    HORIZON = "horizon"
    RECENT_ROW = "recent row"
    CHART_ROW = "chart row"
    SUPPORT_VECTOR = "support vector"


class FeatureEncoding(StrEnum):
    """The values of `RoleName.ENCODING`. The default is dummy coding with a base level."""

    ONE_HOT = "every level"
    BINNED = "bins"


# The values that template format 1 has for some keywords, by role name and value.
KEYWORD_ALIASES: dict[tuple[str, object], str] = {
    (RoleName.ENCODING, "bands"): FeatureEncoding.BINNED.value
}


class RowOrder(StrEnum):
    """The values of `RoleName.ORDER`. By default the order of the rows has no meaning."""

    TIME = "time"


class MetricsMode(StrEnum):
    """The values of `RoleName.METRICS`. By default predictions are compared with the target."""

    NONE = "none"


class StartMethod(StrEnum):
    """The values of `RoleName.START`. By default all variables start at 0."""

    RANDOM = "random"
    SEARCH = "search"


class PositiveClassRule(StrEnum):
    """The values of `RoleName.POSITIVE_CLASS`."""

    LAST = "last"
    MINORITY = "rarer"


class SettingName(StrEnum):
    """The defined names that sheetml reads in a template."""

    BIN_COUNT = "bins"
    FORMAT_1_BIN_COUNT = "bands"
    MONOTONIC = "monotonic"
    CLASS_ORDER = "class_order"
    INTERCEPT = "intercept"
    INTERVAL_LEVEL = "interval_level"
    STANDARDIZE = "standardize"
    THRESHOLD = "threshold"


def format_rest_class(positive_class: str) -> str:
    """Format the label under `RoleName.CLASSES` that stands for all classes but one."""
    return f"not {positive_class}"
