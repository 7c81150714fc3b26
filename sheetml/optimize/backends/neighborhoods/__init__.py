"""Neighborhood moves and batched scoring, for the derivative-free searches."""
