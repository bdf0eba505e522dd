"""The words of a `.pomdp` file, each with its line."""

import re
import sys
from itertools import pairwise
from typing import NamedTuple

from rlcmp.errors import InputError

HEADERS = ("discount", "values", "states", "actions", "observations", "start")
_KEYWORDS = frozenset((*HEADERS, "t", "o", "r"))
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


class Statement(NamedTuple):
    """`keyword : words`, up to the next keyword."""

    keyword: str
    """In lower case, such as "t", "states" or "start include"."""
    line: int
    words: list[str]
    lines: list[int]

    def error(self, message: str, word: int | None = None) -> InputError:
        """An error on the line of one of the words, or else of the keyword."""
        line = self.lines[word] if word is not None and word < len(self.lines) else self.line
        return InputError(f"line {line}: {message}")

    def numbers(self, first: int, count: int) -> list[float]:
        """The words from `first` on, which must be `count` numbers."""
        numbers = []
        for place, word in enumerate(self.words[first:], first):
            if not is_number(word) or not abs(number := float(word)) < 1e30:
                raise self.error(f"expected a number like 0.5, not {word[:40]!r}.", place)
            numbers.append(number)
        if len(numbers) != count:
            raise self.error(f"expected {count:,} numbers here, and there are {len(numbers):,}.")
        return numbers


def is_number(word: str) -> bool:
    return _NUMBER.fullmatch(word) is not None


def statements(text: str) -> list[Statement]:
    words: list[str] = []
    lines: list[int] = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        found = line.partition("#")[0].replace(":", " : ").split()
        words += map(sys.intern, found)  # A large file repeats few words many times.
        lines += [number] * len(found)
    keywords = {
        place: keyword
        for place, word in enumerate(words)
        if word.lower() in _KEYWORDS and (keyword := _keyword_at(words, place))
    }
    if words and 0 not in keywords:
        raise InputError(
            f"line {lines[0]}: expected a line like `states: 3`, not {words[0][:40]!r}."
        )
    parsed = []
    for place, end in pairwise([*keywords, len(words)]):
        body = slice(place + len(keywords[place].split()) + 1, end)
        parsed.append(Statement(keywords[place], lines[place], words[body], lines[body]))
    return parsed


def _keyword_at(words: list[str], place: int) -> str | None:
    word, following = words[place].lower(), words[place + 1 : place + 3]
    # After a colon comes a name, and a state may well be called R or start.
    if place and words[place - 1] == ":":
        return None
    if (
        word == "start"
        and following[1:] == [":"]
        and following[0].lower() in ("include", "exclude")
    ):
        return f"start {following[0].lower()}"
    return sys.intern(word) if following[:1] == [":"] else None
