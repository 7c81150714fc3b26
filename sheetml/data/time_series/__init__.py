"""Date columns, observation frequency and row order of a time series."""
