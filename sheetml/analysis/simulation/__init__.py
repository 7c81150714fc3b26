"""Monte Carlo simulation: distributions, sampling and summary statistics."""
