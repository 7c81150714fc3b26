"""The exceptions with which a function interrupts the evaluation of a block."""


class UnsupportedError(Exception):
    """sheetml cannot reproduce Excel's result, so it gives none. The message names the feature."""


class SplitBlockError(Exception):
    """The block cannot be vectorized; retry with at most `length` cells along `axis` (0 or 1)."""

    def __init__(self, axis: int, length: int = 1) -> None:
        self.axis = axis
        self.length = length
