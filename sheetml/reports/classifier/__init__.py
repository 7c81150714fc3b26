"""What the Fit sheet and the HTML report share in drawing a classifier."""
