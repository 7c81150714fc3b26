"""Report an unexpected exception that the caller recovers from."""

import os


def log_internal_error(error: Exception, context: str) -> None:
    """Log `error` with its traceback to the logger "sheetml". Raise it if SHEETML_DEBUG is set.

    `context` names the operation that failed.
    """
    if os.environ.get("SHEETML_DEBUG"):
        raise error
    import logging

    logger = logging.getLogger("sheetml")
    # Without any handler, `logging` would print the traceback on standard error.
    if not logger.handlers:
        logger.addHandler(logging.NullHandler())
    logger.error("Internal error in %s", context, exc_info=error)
