"""Format numbers in fixed, scientific, fraction and General notation."""

from collections.abc import Callable, Sequence
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import partial

from sheetml.functions.number_formats.tokenizer import FormatToken

# The digit placeholders, and what each displays if there is no digit for it.
_PLACEHOLDER_PADDING = {"0": "0", "#": "", "?": " "}
# Enough digits for the largest number with the most decimals.
_EXACT_CONTEXT = Context(prec=800, rounding=ROUND_HALF_UP)
_GENERAL_WIDTH = 11
# General keeps fixed notation down to this exponent, even if it has to round.
_GENERAL_MIN_EXPONENT = -4
_GENERAL_MANTISSA_DECIMALS = 5


def to_decimal(number: float) -> Decimal:
    """Convert `number` to the 15 significant digits that Excel displays and rounds from."""
    return Decimal(f"{number:.15g}")


def round_decimal(number: Decimal, decimal_count: int) -> Decimal:
    return _EXACT_CONTEXT.quantize(number, Decimal(1).scaleb(-decimal_count))


def format_general(number: float) -> str:
    """Format the absolute value of `number` with as many digits as fit in a standard column."""
    magnitude = to_decimal(abs(number))
    exponent = magnitude.adjusted()
    # The units digit and the decimal point take two characters.
    decimal_count = max(_GENERAL_WIDTH - 2 - max(exponent, 0), 0)
    fixed = round_decimal(magnitude, decimal_count)
    if fixed < 10**_GENERAL_WIDTH and (exponent >= _GENERAL_MIN_EXPONENT or fixed == magnitude):
        return f"{fixed.normalize():f}"
    rounded = round_decimal(magnitude, _GENERAL_MANTISSA_DECIMALS - exponent)
    return f"{rounded.scaleb(-rounded.adjusted()).normalize():f}E{rounded.adjusted():+03d}"


def build_number_formatter(tokens: Sequence[FormatToken]) -> Callable[[float], str]:
    notation = parse_notation(tokens)
    return partial(_format_general_section, tokens) if notation is None else notation.format


def parse_notation(
    tokens: Sequence[FormatToken],
) -> FixedNotation | ScientificNotation | FractionNotation | None:
    """Parse the `tokens` of one section of a number format. Returns None for General."""
    codes = [token.code for token in tokens]
    if "general" in codes:
        return None
    for index, code in enumerate(codes):
        if code in ("e+", "e-"):
            return ScientificNotation(tokens, index)
    for index in range(1, len(codes)):
        if codes[index] == "/" and codes[index - 1] in _PLACEHOLDER_PADDING:
            fraction = FractionNotation(tokens, index)
            return fraction if fraction.denominator_text else FixedNotation(tokens)
    return FixedNotation(tokens)


def _format_sign(is_negative: bool) -> str:
    return "-" if is_negative else ""


def _format_general_section(tokens: Sequence[FormatToken], number: float) -> str:
    texts = (format_general(number) if code == "general" else text for code, text in tokens)
    return _format_sign(number < 0) + "".join(texts)


def _find_placeholders(tokens: Sequence[FormatToken]) -> list[int]:
    return [index for index, token in enumerate(tokens) if token.code in _PLACEHOLDER_PADDING]


def _fill_placeholders(
    tokens: Sequence[FormatToken], digits: str, has_thousands_separator: bool = False
) -> str:
    """Put `digits` in the placeholders from the right. The first placeholder takes any excess."""
    placeholders = _find_placeholders(tokens)
    texts = [_PLACEHOLDER_PADDING.get(code, text) for code, text in tokens]
    for index, digit in zip(reversed(placeholders), reversed(digits), strict=False):
        texts[index] = digit
    if not placeholders:
        return "".join(texts) + digits
    texts[placeholders[0]] = digits[: -len(placeholders)] + texts[placeholders[0]]
    if has_thousands_separator:
        digit_count = 0
        for index in reversed(placeholders):
            grouped_text = ""
            for character in reversed(texts[index]):
                if digit_count and digit_count % 3 == 0:
                    grouped_text = (" " if character == " " else ",") + grouped_text
                grouped_text = character + grouped_text
                digit_count += 1
            texts[index] = grouped_text
    return "".join(texts)


class FixedNotation:
    """A section such as `#,##0.00` or `0%`. It displays the number times 10**`scale_exponent`."""

    def __init__(self, tokens: Sequence[FormatToken]) -> None:
        codes = [token.code for token in tokens]
        point_index = codes.index(".") if "." in codes else len(codes)
        placeholders = _find_placeholders(tokens)
        self.has_thousands_separator = False
        self.scale_exponent = 2 * codes.count("%")
        tokens = list(tokens)
        for index in range(1, len(codes)):
            if codes[index] != ",":
                continue
            follows_digit = codes[index - 1] in (*_PLACEHOLDER_PADDING, ".")
            # The text of a preceding comma has been removed, if that comma followed a digit.
            if follows_digit or not tokens[index - 1].text:
                # It separates thousands, or divides by 1,000 if no digit follows on its side.
                tokens[index] = FormatToken("", "")
                if any(index < placeholder < point_index for placeholder in placeholders):
                    self.has_thousands_separator = True
                elif not any(point_index < index < placeholder for placeholder in placeholders):
                    self.scale_exponent -= 3
        self.integer_tokens, self.decimal_tokens = tokens[:point_index], tokens[point_index:]
        self.decimal_indices = _find_placeholders(self.decimal_tokens)
        self.has_digits = bool(placeholders) or point_index < len(codes)

    def format(self, number: float) -> str:
        scaled = to_decimal(abs(number)).scaleb(self.scale_exponent)
        magnitude = round_decimal(scaled, len(self.decimal_indices))
        is_negative = number < 0 and (magnitude != 0 or not self.has_digits)
        return _format_sign(is_negative) + self.format_magnitude(magnitude)

    def format_magnitude(self, magnitude: Decimal, min_integer_digits: int = 0) -> str:
        """Format `magnitude`, which is already scaled and rounded."""
        integer_digits, _, decimal_digits = f"{magnitude:f}".partition(".")
        decimal_texts = [_PLACEHOLDER_PADDING.get(code, text) for code, text in self.decimal_tokens]
        for index, digit in zip(self.decimal_indices, decimal_digits.rstrip("0"), strict=False):
            decimal_texts[index] = digit
        digits = integer_digits.lstrip("0").zfill(min_integer_digits) if self.has_digits else ""
        integer_text = _fill_placeholders(self.integer_tokens, digits, self.has_thousands_separator)
        return integer_text + "".join(decimal_texts)


class ScientificNotation:
    """A section such as `0.00E+00`. The exponent is a multiple of `integer_digit_count`."""

    def __init__(self, tokens: Sequence[FormatToken], mark_index: int) -> None:
        self.mantissa = FixedNotation(tokens[:mark_index])
        self.exponent_mark = tokens[mark_index].text
        self.exponent_tokens = tokens[mark_index + 1 :]
        self.integer_digit_count = len(_find_placeholders(self.mantissa.integer_tokens))

    def format(self, number: float) -> str:
        magnitude = to_decimal(abs(number))
        # Rounding may carry into another digit, which changes the exponent.
        for _ in range(2):
            leading_exponent = magnitude.adjusted()
            if self.integer_digit_count:
                exponent = leading_exponent - leading_exponent % self.integer_digit_count
            else:
                exponent = leading_exponent + 1
            mantissa = round_decimal(
                magnitude.scaleb(-exponent), len(self.mantissa.decimal_indices)
            )
            magnitude = mantissa.scaleb(exponent)
        min_integer_digits = 0
        if not number:
            exponent, min_integer_digits = 0, self.integer_digit_count
        mantissa_text = self.mantissa.format_magnitude(mantissa, min_integer_digits)
        # E+ displays the sign of every exponent, and E- only of a negative one.
        exponent_sign = "-" if exponent < 0 else self.exponent_mark[1:].strip("-")
        exponent_digits = _fill_placeholders(self.exponent_tokens, str(abs(exponent)))
        exponent_text = self.exponent_mark[0] + exponent_sign + exponent_digits
        return _format_sign(number < 0) + mantissa_text + exponent_text


def _find_convergent_denominator(magnitude: Fraction, limit: int) -> int:
    """Find the largest denominator below `limit` in the continued fraction of `magnitude`.

    Excel uses only convergents, and skips any closer semiconvergent.
    """
    previous_denominator, denominator = 0, 1
    remainder = magnitude % 1
    while remainder:
        coefficient, remainder = divmod(1 / remainder, 1)
        next_denominator = coefficient * denominator + previous_denominator
        if next_denominator >= limit:
            break
        previous_denominator, denominator = denominator, next_denominator
    return denominator


class FractionNotation:
    """A section such as `# ??/??` or `?/8`. `fixed_denominator` is 0 unless it is a literal."""

    def __init__(self, tokens: Sequence[FormatToken], slash_index: int) -> None:
        start, end = slash_index, slash_index + 1
        while start and tokens[start - 1].code in _PLACEHOLDER_PADDING:
            start -= 1
        while end < len(tokens) and (
            tokens[end].code in _PLACEHOLDER_PADDING or tokens[end].text.isdecimal()
        ):
            end += 1
        self.integer_tokens, self.numerator_tokens = tokens[:start], tokens[start:slash_index]
        self.denominator_text = "".join(token.text for token in tokens[slash_index + 1 : end])
        self.suffix = "".join(token.text for token in tokens[end:])
        is_fixed = self.denominator_text.isdecimal()
        self.fixed_denominator = int(self.denominator_text) if is_fixed else 0

    def approximate(self, number: float) -> tuple[int, int]:
        """Return the displayed numerator and denominator for the absolute value of `number`."""
        magnitude = Fraction(to_decimal(abs(number)))
        limit = 10 ** len(self.denominator_text)
        denominator = self.fixed_denominator or _find_convergent_denominator(magnitude, limit)
        return int(magnitude * denominator + Fraction(1, 2)), denominator

    def format(self, number: float) -> str:
        numerator, denominator = self.approximate(number)
        is_mixed = bool(_find_placeholders(self.integer_tokens))
        integer_part = 0
        if is_mixed:
            integer_part, numerator = divmod(numerator, denominator)
        padded_denominator = str(denominator).ljust(self.denominator_text.count("?"))
        padded_denominator = padded_denominator.zfill(self.denominator_text.count("0"))
        fraction = (
            f"{_fill_placeholders(self.numerator_tokens, str(numerator))}/{padded_denominator}"
        )
        is_fraction_hidden = is_mixed and not numerator
        if is_fraction_hidden:
            fraction = " " * len(fraction)
        integer_digits = str(integer_part) if integer_part or is_fraction_hidden else ""
        integer_text = _fill_placeholders(self.integer_tokens, integer_digits)
        return _format_sign(number < 0) + integer_text + fraction + self.suffix
