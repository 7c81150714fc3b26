"""Array algorithms that several Excel functions share."""
