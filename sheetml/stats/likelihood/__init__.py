"""Identify the kind of objective: a log-likelihood, a sum of squares or neither."""
