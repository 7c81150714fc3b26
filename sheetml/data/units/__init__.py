"""Units of measure and time zones of data columns."""
