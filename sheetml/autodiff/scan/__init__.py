"""Recurrences: a scalar intermediate representation, its compiler and triangular solves."""
