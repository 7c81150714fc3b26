"""What a fitted template accepts in each input column of a new row."""

from sheetml.data.categorical import Categorical
from sheetml.grid import Kind, Scalar
from sheetml.modeling.role_names import RoleName
from sheetml.modeling.roles import Roles
from sheetml.modeling.template_state import list_categorical_inputs
from sheetml.stats.evaluation.predictions import are_filled

# Read back from scored workbooks: the example of a text input whose levels the model does not name.
ANY_TEXT = "(any text)"


def get_training_levels(roles: Roles, column: int, name: str) -> list[Scalar] | None:
    """Return the levels of the input `name` in the training rows, or None if it is numeric."""
    area = roles[RoleName.DATA_ROWS]._replace(left=column, right=column)
    values = roles.workbook.read(area).reshape(-1)
    is_text = 2 * (values.dense_kinds == Kind.TEXT).sum() > are_filled(values).sum()
    if not is_text and name not in list_categorical_inputs(roles):
        return None
    is_train = roles.read_values(RoleName.TRAIN).numbers == 1
    return Categorical.from_values(values).list_observed_levels(is_train)
