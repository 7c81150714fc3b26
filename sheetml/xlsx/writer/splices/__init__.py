"""Update the other parts of a package after cells were inserted or deleted."""
