"""Prediction metrics and cross-validation."""
