"""The columns and rows that make a non-smooth operation linear in a mixed-integer program."""
