"""Use cases that span several layers, such as the fit pipeline."""
