"""The `solver_` names that Excel, LibreOffice, OpenSolver and Analytic Solver save.

Names appear here without that prefix, and with `#` for the index of a constraint or a block.
"""

import re

_PROBLEM_NAMES = "adj adj# opt typ val num lhs# rel# rhs# neg rlx int"
# These select and tune an algorithm or its reports, and do not change the problem.
_EXCEL_SETTINGS = """
    cvg drv eng est itr lin mip mni mrt msl nod nwt pre rbv rsd scl sho ssz tim tmp tol ver
"""
_LIBREOFFICE_SETTINGS = """
    acr alg asr bbd ccoeff cog crpb enst eps gvr lbsz lcy lo_eng mtpb prng rsp slim smax smin soc
    stol vrt
"""
_ANALYTIC_SOLVER_SETTINGS = """
    acc adj_ob adj_ob# ars bigm bnd cct cgt chn cht con con# corr dia dimcalc disp dua
    eval fea fns gap gct gop iao ibd ifs ipd ipi ips irs ism kiv lcens lcut lhs_ob# loc log lpp lpt
    lur lva mda met mod mtr nsim nsopt nssim ntr ntri obp ofx opt_ob pcb phr piv pol pro psi
    rdp red reo rep res rgen rsmp rtr sclt seed sel slv slvu spid srvr sta std strm
    tms ucens ucut umod urs userid var var# vol
"""
_KNOWN_NAMES = frozenset(
    (_PROBLEM_NAMES + _EXCEL_SETTINGS + _LIBREOFFICE_SETTINGS + _ANALYTIC_SOLVER_SETTINGS).split()
)
# Analytic Solver's defaults for an ordinary constraint, variable block and global bound.
_NEUTRAL_VALUES = {
    **dict.fromkeys(["cir#", "nopt", "rxc#", "rxv", "rxv#", "vir", "vir#"], "1"),
    "glb": "-1E+30",
    "gub": "1E+30",
}
_CONSTRAINT_NAME = re.compile(r"(?:lhs|rel|rhs|chc|chp|cir|con|lhs_ob|reco|rxc)([0-9]+)")
_VARIABLE_BLOCK_NAME = re.compile(r"(?:adj|adj_ob|rxv|var|vir|vst)[0-9]+|vir|vst")


def is_name_supported(name: str, value: str) -> bool:
    """Whether sheetml applies the name, or the name cannot change the problem with this value."""
    generic_name = re.sub(r"[0-9]+$", "#", name)
    if generic_name in _NEUTRAL_VALUES:
        return value == _NEUTRAL_VALUES[generic_name]
    return generic_name in _KNOWN_NAMES or value in ("", "0")


def get_constraint_index(name: str) -> int | None:
    """The index of the constraint that the name describes, if it describes one."""
    match = _CONSTRAINT_NAME.fullmatch(name)
    return int(match[1]) if match else None


def is_indexed_name(name: str) -> bool:
    """Whether the name describes one constraint or variable block, and must go when that does."""
    return bool(_CONSTRAINT_NAME.fullmatch(name) or _VARIABLE_BLOCK_NAME.fullmatch(name))
