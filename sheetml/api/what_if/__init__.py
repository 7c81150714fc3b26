"""The calls `sweep`, `simulate` and `sensitivity`."""
