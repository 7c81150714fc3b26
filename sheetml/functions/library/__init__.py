"""The declarations of Excel's functions. The registry imports each module on first use."""
