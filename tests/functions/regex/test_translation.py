import random

import pytest

from sheetml.functions import UnsupportedError
from sheetml.functions.library.text.regex import _replace_matches
from sheetml.functions.regex import Matcher, PatternError
from tests.functions.regex.pcre2 import LIBRARY_NAME, Pcre2

ATOMS = r"""
    a a b b A k s 1 - € é É . . ^ $ $ \n \r \d \D \w \W \s \S \h \H \v \V \R \N \b \B \A \z \Z
    [ab] [^a] [^\n] [a-c] [\s-] [^\S\n] [\W1] []a] [[:upper:]] [[:^alpha:]] [\x01-\x20] \x61 \012
    \cJ \x{20AC} \pL \P{Lu} \Qa.\E (?i) (?m) (?s) (?x) (?-i) (?U) (?n) (?#c) \y [b-a] [\d-a] { ) #
""".split()  # noqa: SIM905
QUANTIFIERS = ["", "", "", "", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{0,2}", "{1,}", " "]
GROUPS = ["({})", "({})", "(?:{})", "(?i:{})", "(?m:{})", "(?<x>{})"]
CHARACTERS = [*"aaabbAk1- \t\v\r\n\n\n€é\xa0\u212a\u2028\x01", "\r\n"]


def generate_pattern(generator, depth=2):
    def generate_item():
        if depth and generator.random() < 0.25:
            item = generator.choice(GROUPS).format(generate_pattern(generator, depth - 1))
        else:
            item = generator.choice(ATOMS)
        is_assertion = item in "^$" or item[:2] in (r"\b", r"\B", r"\A", r"\z", r"\Z")
        return item if is_assertion else item + generator.choice(QUANTIFIERS)

    branches = range(generator.choice([1, 1, 2]))
    return "|".join(
        "".join(generate_item() for _ in range(generator.randrange(4))) for _ in branches
    )


def compare_with_pcre2(reference, pattern, text, is_caseless):
    """Assert equal matches. Raises `UnsupportedError` at the first unsupported result."""
    expected = reference.find_matches(pattern, text, is_caseless)
    case = pattern, text, is_caseless
    try:
        matcher = Matcher(*case)
    except PatternError:
        assert expected is None, case
        return
    assert expected is not None and matcher.has_match() == bool(expected), case
    matches = []
    for match, (start, groups) in zip(matcher.find_matches(), expected, strict=True):
        assert (match.start, match.get_group(0)) == (start, groups[0]), case
        matches.append(match)
    for match, (_, groups) in zip(matches, expected, strict=True):
        actual = match.get_groups()
        assert actual == groups[1:] + [""] * (len(actual) + 1 - len(groups)), case


@pytest.mark.skipif(LIBRARY_NAME is None, reason="needs the PCRE2 library")
def test_random_patterns_match_as_in_pcre2():
    generator, reference, unsupported_count = random.Random(0), Pcre2(), 0
    for _ in range(2000):
        text = "".join(generator.choices(CHARACTERS, k=generator.randrange(7)))
        try:
            compare_with_pcre2(
                reference, generate_pattern(generator), text, generator.random() < 0.2
            )
        except UnsupportedError:
            unsupported_count += 1
    assert unsupported_count < 600


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"\w$", "ab\n", "a<b>\n"),
        (r".\Z", "a\nb\n", "a\n<b>\n"),
        (r"\S+$", "a\nb\n", "a\n<b>\n"),
        (r"\s+$", "a \nb \n", "a \nb< \n>"),
        (r"(?m)^", "a\nb\n", "<>a\n<>b\n"),
        (r"\R\R", "a\r\nb\n\n", "a\r\nb<\n\n>"),
        (r"\v|\h", "a\nb\xa0", "a<\n>b<\xa0>"),
        (r"\s", "\v", "<\v>"),
        (r"\d+", "ราคา 25", "ราคา <25>"),
        (r"b*", "ab€", "<>a<b><>€<>"),
        (r"(?x) a + # comment", "aa b", "<aa> b"),
        (r"(?:a(?i)b|c)", "C", "<C>"),
        (r"a{1001,1002}", "a" * 1003, f"<{'a' * 1002}>a"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_constructs_that_differ_in_re2(pattern, text, expected):
    assert _replace_matches(Matcher(pattern, text, False), "<$0>", 0) == expected


@pytest.mark.parametrize("pattern", ["*a", "a{2,1}", "[b-a]", "[:alpha:]", r"\y", "(?<1>a)"])
def test_invalid_pattern(pattern):
    with pytest.raises(PatternError):
        Matcher(pattern, "a", False)


def test_replacement_syntax():
    matcher = Matcher("(?<first>a)(x)?", "ab", False)
    assert _replace_matches(matcher, "${first}$first ${1}0$2$$", 0) == "aa a0$b"
    for replacement in ("5$", "$ ", "${1", "$3", "$second"):
        with pytest.raises(PatternError):
            _replace_matches(matcher, replacement, 0)
    for replacement in (r"\U$1", "${2:+y:n}", "$&"):
        with pytest.raises(UnsupportedError):
            _replace_matches(matcher, replacement, 0)
