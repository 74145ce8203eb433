"""MySQL's default collation, utf8mb4_0900_ai_ci: case and accents do not count, trailing spaces do."""

import fnmatch
import glob
import re
import unicodedata
from collections.abc import Callable
from functools import cache

COLLATION = "utf8mb4_0900_ai_ci"

# Letters that Unicode does not decompose, but that the collation reads as plain ones.
_PLAIN = str.maketrans({"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h"})
_OWN_LETTERS = "й"  # it decomposes, but the collation keeps it apart from its base
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0652\u3099\u309a\ufe00-\ufe0f]")
# Signs sort before digits and letters, and among themselves in this order.
_SIGNS = (
    "\t\n\v\f\r _-\u2010\u2012\u2013\u2014,;:!\xa1?\xbf.\xb7'\u2018\u2019\"\u201c\u201d"
    "()[]{}@*/\\&#%`^\xb0+<=>|~\u2212$\xa3\xa5\u20ac"
)
_OTHER_SIGN = chr(_SIGNS.index("$"))
_DIGIT_OR_LETTER = chr(len(_SIGNS))


@cache
def _fold(character: str) -> str:
    """What is left of a character without its case and accents: none, one or several characters."""
    if character.lower() in _OWN_LETTERS:
        return character.lower()
    if unicodedata.category(character) in ("Cc", "Cf") and character not in _SIGNS:
        return ""
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", character).casefold()).translate(_PLAIN)


@cache
def _weight(character: str) -> str:
    def rank(plain: str) -> str:
        if plain in _SIGNS:
            return chr(_SIGNS.index(plain))
        return _DIGIT_OR_LETTER if plain.isalnum() else _OTHER_SIGN

    return "".join(rank(plain) + plain for plain in _fold(character))


def sort_key(text: str) -> str:
    return "".join(map(_weight, text))


def collate(left: str, right: str) -> int:
    left, right = sort_key(left), sort_key(right)
    return (left > right) - (left < right)


def _fold_in_place(text: str) -> str:
    """Fold only the characters that stay one character, so that positions hold."""
    return "".join(
        plain if len(plain := _fold(character)) == 1 else character.lower()[0] for character in text
    )


def like(text: str, pattern: str, escape: str = "\\", *, binary: bool = False) -> bool:
    folded: Callable[[str], str] = str if binary else _fold_in_place
    wildcards = {"%": "*", "_": "?"}
    characters = iter(pattern)
    as_glob = [
        glob.escape(folded(next(characters, character)))
        if character == escape
        else wildcards.get(character) or glob.escape(folded(character))
        for character in characters
    ]
    # fnmatch builds an expression that does not backtrack, however many wildcards there are.
    return re.match(fnmatch.translate("".join(as_glob)), folded(text)) is not None
