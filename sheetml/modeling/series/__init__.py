"""Lay out, read and backtest the forecast of a time series template."""
