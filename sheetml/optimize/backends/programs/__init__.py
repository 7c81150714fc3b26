"""The solvers of linear, quadratic and conic programs: HiGHS and Clarabel."""
