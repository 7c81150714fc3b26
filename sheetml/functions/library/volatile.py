"""Volatile functions: random numbers and the current time.

The generator is counter-based: a random number is a hash of the seed, the cell and the call. It
does not depend on the order or number of evaluations, so it is constant during a fit.
"""

from datetime import datetime, timedelta
from functools import partial
from zlib import crc32

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.autodiff.hashing import SEED_MODULUS, SEED_WORD_MODULUS, compute_splitmix64
from sheetml.autodiff.trace import active_trace
from sheetml.functions.calendar.serial_dates import NUMPY_EPOCH, get_epoch
from sheetml.functions.closures import get_batch_shape
from sheetml.functions.context import EvaluationContext
from sheetml.functions.parameters import Logical, Number, Uniform
from sheetml.functions.ranges import make_positions
from sheetml.functions.registry import function
from sheetml.functions.results import apply_step_function, check_size, make_error, set_error_where
from sheetml.grid import Kind, Values

_SIGNIFICAND_BITS = 53


def _hash_to_uniform(
    call_keys: tuple[int, ...], high_word: Numbers, low_word: Numbers, *element_keys: Numbers
) -> Numbers:
    """Hash a seed, a call and an element to a number in [0, 1). The arguments broadcast."""
    high, low, *keys = (
        np.array(key, np.uint64, ndmin=1)
        for key in (high_word, low_word, *call_keys, *element_keys)
    )
    state = np.zeros(1, np.uint64)
    for key in (high * np.uint64(SEED_WORD_MODULUS) + low, *keys):
        state = compute_splitmix64(state, key)
    uniform = (state >> np.uint64(64 - _SIGNIFICAND_BITS)) / 2.0**_SIGNIFICAND_BITS
    return uniform.reshape(np.broadcast(high_word, *element_keys).shape)


def _generate_uniform(context: EvaluationContext, height: int = 1, width: int = 1) -> Numbers:
    """Generate a `height` by `width` array in [0, 1) for each cell and each mapped element."""
    sheet, top, left, bottom, right = context.area
    batch_shape = get_batch_shape(context)
    check_size((*batch_shape[:2], height, width))
    mapped_shape = [
        batch_length // block_length
        for batch_length, block_length in zip(batch_shape, context.area.shape, strict=False)
    ]
    element_count = np.prod(mapped_shape) * height * width
    seed_words = divmod(context.source.workbook.seed % SEED_MODULUS, SEED_WORD_MODULUS)
    if (trace := active_trace.get()) and trace.seed_words is not None:
        seed_words = trace.seed_words[0], trace.seed_words[1]
    return apply_step_function(
        partial(_hash_to_uniform, (crc32(sheet.encode()), *context.get_next_call_id())),
        *seed_words,
        make_positions(left, right, 1),
        make_positions(top, bottom, 0),
        np.arange(element_count).reshape(*mapped_shape, height, width),
    )


def _scale_to_integers(uniform: Numbers, low: Numbers, high: Numbers) -> Numbers:
    return np.ceil(low) + np.floor(uniform * np.maximum(np.floor(high) - np.ceil(low) + 1, 1))


@function("RAND", needs_context=True, is_volatile=True)
def rand(context: EvaluationContext) -> Numbers:
    """Return a uniform random number in [0, 1), determined by the seed."""
    return _generate_uniform(context)


@function("RANDBETWEEN", *[Number(is_strict=True)] * 2, needs_context=True, is_volatile=True)
def randbetween(context: EvaluationContext, bottom: Numbers, top: Numbers) -> Values:
    """Return a random integer between two bounds, determined by the seed."""
    uniform = _generate_uniform(context, *np.broadcast_shapes(bottom.shape, top.shape)[2:])
    return set_error_where(bottom > top, Kind.NUM, _scale_to_integers(uniform, bottom, top))


@function(
    "RANDARRAY",
    *[Uniform(Number(is_integer=True, at_least=0, domain_error=Kind.VALUE, default=1.0))] * 2,
    Uniform(Number(default=0.0)),
    Uniform(Number(default=1.0)),
    Uniform(Logical(default=False)),
    needs_context=True,
    skips_empty=True,
    is_volatile=True,
)
def randarray(
    context: EvaluationContext,
    rows: float,
    columns: float,
    minimum: float,
    maximum: float,
    is_integer: bool,
) -> Numbers | Values:
    """Return an array of random numbers between two bounds, determined by the seed."""
    if minimum > maximum or (is_integer and (minimum % 1 or maximum % 1)):
        return make_error(Kind.VALUE)
    if not rows or not columns:
        return make_error(Kind.CALC)
    uniform = _generate_uniform(context, int(rows), int(columns))
    if is_integer:
        return _scale_to_integers(uniform, minimum, maximum)
    return minimum + uniform * (maximum - minimum)


@function("NOW", needs_context=True, is_volatile=True)
def now(context: EvaluationContext) -> float:
    """Return the local date and time at which the workbook was opened."""
    elapsed = context.source.workbook.opened_at - datetime(1970, 1, 1)
    return elapsed / timedelta(days=1) + NUMPY_EPOCH - get_epoch()


@function("TODAY", needs_context=True, is_volatile=True)
def today(context: EvaluationContext) -> float:
    """Return the local date on which the workbook was opened."""
    return now(context) // 1
