"""Graph-to-graph transformations: rewriting, smoothing, fusion and batching."""
