"""Excel's lookup and reference functions."""
