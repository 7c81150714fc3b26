"""What-if analysis on `Book.to_function`: sweeps, Monte Carlo simulation and sensitivity."""
