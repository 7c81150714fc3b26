"""Evaluation strategies for a cycle of blocks: a cyclic strongly connected component.

Most such cycles are recurrences, whose cells are acyclic. `cell_order` detects a cycle of cells.
"""
