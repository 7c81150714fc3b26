"""The tolerances that define feasibility, optimality and equality of results."""

import numpy as np

EPSILON = float(np.finfo(float).eps)

# Fractions of a constraint's scale, which is usually the larger of its limit and 1.
FEASIBILITY = 1e-8
ACTIVE_CONSTRAINT = 1e-7
# Solver's own precision: for a constraint on the sheet, a reported slack, and a value to reach.
SOLVER_PRECISION = 1e-6

# Fractions of the objective scale, which is the sum of the absolute terms of the loss.
# A backend hands over to the Newton refinement when its model predicts less than this.
BACKEND_REDUCTION = 1e-11
# At a stationary point, the Newton decrement is at most this.
NEWTON_DECREMENT = 1e-13
# The limit on the complementarity gap plus the gradient along directions without curvature.
FIRST_ORDER_RESIDUAL = 1e-8
# The limit on the scaled projected gradient, where the Hessian is too large to compute.
PROJECTED_GRADIENT = 1e-7
ROUNDING_ERROR = 16 * EPSILON

# Fractions of a variable's typical size.
# A Newton step below this cannot be resolved, so the point is stationary whatever it predicts.
NEGLIGIBLE_STEP = 1e-11
# A variable that a Newton step would move further than this is weakly determined.
WEAK_STEP = 1e-4

# Fractions of the largest eigenvalue of the scaled Hessian.
ZERO_CURVATURE = 1e-14
WEAK_CURVATURE = 1e-9

# Fractions of the loss.
SIGNIFICANT_IMPROVEMENT = 1e-9
SAME_OPTIMUM = 1e-6
# The relative gap at which an integer model counts as solved to optimality.
OPTIMAL_GAP = 1e-9

# The fraction of the scale of a value to reach below which no search continues.
GOAL_RESIDUAL = 1e-10
# An integer variable within this distance of an integer is integral.
INTEGRALITY = 1e-6
# A backend stops when a variable exceeds this multiple of the largest start value, or of 1.
DIVERGENCE_FACTOR = 1e30
