"""Migrate workbooks made from the templates of release 0.2.0, whose formulas bypass some steps.

There LL was computed from f(X), not from the probability beside it. That is harmless until the
probability is edited, so only then is the formula that bypasses it replaced.
"""

import re
from typing import NamedTuple

from sheetml.formula import encode_formula, translate_formula
from sheetml.grid import Area, format_column
from sheetml.layout.formula_relocation import get_formula_text
from sheetml.modeling.role_names import RoleFamily, RoleName
from sheetml.modeling.roles import Roles
from sheetml.modeling.row_formulas import RowFormula, list_row_formulas


class BypassRule(NamedTuple):
    """A formula that matches `pattern` ignores `step`, whose formula matched `step_pattern`.

    `step` is a role, or a prefix of a header. Each {name} in a pattern matches a reference. In
    `replacement`, {step} is the step's first cell and {steps} all its cells in the row.
    """

    pattern: str
    step: str
    step_pattern: str
    replacement: str


# Prefixes of headers in those templates.
_SIGMOID_HEADER = "Sigmoid("
_RESIDUAL_HEADER = "Residual"

_LOGIT_LIKELIHOOD = "{y}*{f}-MAX({f},0)-LN(1+EXP(-ABS({f})))"
_BERNOULLI_LIKELIHOOD = "LN(IF({y}=1,{step},1-{step}))"
_SOFTMAX = "EXP({score}-{total})"
_SIGMOID_RULE = BypassRule(
    _LOGIT_LIKELIHOOD,
    _SIGMOID_HEADER,
    "EXP(MAX(MIN({f},0),-700))/(1+EXP(-ABS({f})))",
    _BERNOULLI_LIKELIHOOD,
)
# Where sigmoids are rescaled to give the probabilities, only a single one is that of the fit.
_RESCALED_SIGMOID_RULE = BypassRule(
    _LOGIT_LIKELIHOOD,
    RoleName.PROBABILITY,
    "{sigmoid}/IF(COLUMNS({sigmoids})=1,1,SUM({sigmoids}))",
    _BERNOULLI_LIKELIHOOD,
)
_SOFTMAX_RULE = BypassRule(
    "SUMPRODUCT(({labels}={y})*{scores})-{total}",
    RoleName.PROBABILITY,
    _SOFTMAX,
    "LN(SUMPRODUCT(({labels}={y})*{steps}))",
)
_ARGMAX_RULE = BypassRule(
    "INDEX({labels},MATCH(MAX({scores}),{scores},0))",
    RoleName.PROBABILITY,
    _SOFTMAX,
    "INDEX({labels},MATCH(MAX({steps}),{steps},0))",
)
_GENERAL_RULES = (
    # Logistic.
    BypassRule(
        _LOGIT_LIKELIHOOD,
        RoleName.PROBABILITY,
        "EXP(MIN({f},0))/(1+EXP(-ABS({f})))",
        _BERNOULLI_LIKELIHOOD,
    ),
    # Probit.
    BypassRule(
        "LN(NORM.S.DIST((2*{y}-1)*{f},TRUE)+1E-300)",
        RoleName.PROBABILITY,
        "NORM.S.DIST({f},TRUE)",
        _BERNOULLI_LIKELIHOOD,
    ),
    _SOFTMAX_RULE,
    # Poisson.
    BypassRule(
        "{y}*{f}-{mean}-GAMMALN({y}+1)",
        RoleName.PREDICTION,
        "EXP({f})",
        "{y}*LN({step})-{mean}-GAMMALN({y}+1)",
    ),
    # Weibull.
    BypassRule(
        "{y}*(LN({shape}/{scale})+({shape}-1)*LN({time}/{scale}))-{f}",
        RoleName.PREDICTION,
        "EXP(-{f})",
        "{y}*(LN({shape}/{scale})+({shape}-1)*LN({time}/{scale}))+LN({step})",
    ),
    # GARCH.
    BypassRule(
        "-(LN(2*PI()*{f})+{y}/{f})/2",
        RoleName.PREDICTION,
        "SQRT({f})",
        "-(LN(2*PI()*{step}^2)+{y}/{step}^2)/2",
    ),
    # Squared logarithmic error.
    BypassRule(
        "IF({train}=1,(LN(1+{y})-LN(1+{f}))^2,0)",
        _RESIDUAL_HEADER,
        "{y}-{f}",
        "IF({train}=1,LN(1+{step}/(1+{f}))^2,0)",
    ),
)
_REFERENCE = r"\$?[A-Z]+\$?\d+(?::\$?[A-Z]+\$?\d+)?"


def link_edited_steps(roles: Roles) -> list[str]:
    """Make each formula that bypasses an edited step read it. Returns a warning for each."""
    formulas, warnings = list_row_formulas(roles), []
    for formula in formulas:
        for rule in _select_rules(roles, formulas):
            references = _match_formula(rule.pattern, formula.text)
            if not references:
                continue
            step_area = _find_step(roles, formulas, rule.step)
            if step_area and _is_edited(roles, step_area, rule.step_pattern, references):
                warnings.append(_apply_rule(roles, rule, formula, step_area, references))
                break
    return warnings


def _select_rules(roles: Roles, formulas: list[RowFormula]) -> list[BypassRule]:
    if sigmoid_area := _find_step(roles, formulas, _SIGMOID_HEADER):
        is_single_sigmoid = (
            sigmoid_area.shape[1] == 1
            and RoleName.PROBABILITY in roles
            and roles[RoleName.PROBABILITY].shape[1] == 1
        )
        return [_RESCALED_SIGMOID_RULE, _SIGMOID_RULE] if is_single_sigmoid else [_SIGMOID_RULE]
    if any(_match_formula(_SOFTMAX_RULE.pattern, formula.text) for formula in formulas):
        return [*_GENERAL_RULES, _ARGMAX_RULE]
    return list(_GENERAL_RULES)


def _match_formula(pattern: str, text: str) -> dict[str, str] | None:
    """Return the reference for each {name} in `pattern`, or None if `text` does not match."""
    regex, seen_names = "", set()
    for index, segment in enumerate(re.split("[{}]", pattern)):
        if index % 2 == 0:
            regex += re.escape(segment)
        elif segment in seen_names:
            regex += f"(?P={segment})"
        else:
            regex += f"(?P<{segment}>{_REFERENCE})"
            seen_names.add(segment)
    # LibreOffice saves TRUE as TRUE().
    match = re.fullmatch(regex, re.sub(r"_xlfn\.|\s|(?<=TRUE)\(\)", "", text))
    return match.groupdict() if match else None


def _find_step(roles: Roles, formulas: list[RowFormula], step: str) -> Area | None:
    """Find the columns of the role `step`, or else the formulas whose headers start with it."""
    if step in roles:
        return roles[step]
    columns = [
        column
        for formula in formulas
        for column, header in zip(formula.columns, roles.read_headers(formula.area), strict=True)
        if header.startswith(step)
    ]
    if not columns:
        return None
    return roles[RoleName.DATA_ROWS]._replace(left=columns[0], right=columns[-1])


def _is_edited(roles: Roles, step_area: Area, pattern: str, references: dict[str, str]) -> bool:
    """Return whether any cell of `step_area` differs from `pattern` with these `references`."""
    formula_cell_count = 0
    for formula in roles.workbook.sheets[step_area.sheet].formulas:
        overlap = formula.area.intersect(step_area)
        if not overlap:
            continue
        formula_cell_count += overlap.size
        text = get_formula_text(formula, overlap.first_cell._replace(row=step_area.top))
        step_references = _match_formula(pattern, text)
        if step_references is None:
            return True
        # In a block of several columns, each has references of its own.
        if step_area.shape[1] == 1 and any(
            step_references[name].replace("$", "") != references[name].replace("$", "")
            for name in step_references.keys() & references.keys()
        ):
            return True
    return formula_cell_count < step_area.size


def _apply_rule(
    roles: Roles,
    rule: BypassRule,
    row_formula: RowFormula,
    step_area: Area,
    references: dict[str, str],
) -> str:
    """Replace `row_formula` in the data rows, except where it was edited. Returns the warning."""
    target_area = row_formula.area._replace(bottom=step_area.bottom)
    offset = _get_block_offset(roles, row_formula) if step_area.shape[1] > 1 else 0
    step_cell, first_cell, last_cell = (
        f"{format_column(column)}{step_area.top}"
        for column in (step_area.left + offset, step_area.left, step_area.right)
    )
    text = rule.replacement.format(
        **references, step=step_cell, steps=f"${first_cell}:${last_cell}"
    )
    sheet = roles.workbook.sheets[step_area.sheet]
    for formula in list(sheet.formulas):
        overlap = formula.area.intersect(target_area)
        if overlap and get_formula_text(formula, row_formula.area.first_cell) == row_formula.text:
            translated_text = translate_formula(
                text, overlap.top - target_area.top, overlap.left - target_area.left
            )
            sheet.set_formula(overlap, encode_formula(translated_text, f"The formula in {overlap}"))
    return (
        f"{step_area} ({roles.read_headers(step_area)[0]}) has been edited, but {target_area} "
        f"({roles.read_headers(target_area)[0]}) did not read it. Its formula is now ={text}."
    )


def _get_block_offset(roles: Roles, formula: RowFormula) -> int:
    """Return the index of `formula` in its block of one column for each class."""
    for role in roles.entries:
        is_column_block = role.family == RoleFamily.REPEAT and role.is_horizontal
        if is_column_block and role.area and role.area.intersect(formula.area):
            return formula.area.left - role.area.left
    return 0
