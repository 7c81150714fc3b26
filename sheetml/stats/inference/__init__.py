"""Covariance, confidence intervals and the bootstrap."""
