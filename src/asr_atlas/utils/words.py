"""Finding the words in file names and identifiers, whatever their case, accents and separators."""

import unicodedata
from functools import lru_cache

import regex

# A run of digits, an upper-case run, a capitalized or lower-case run, or one character of an unspaced script.
_WORD = regex.compile(
    r"\p{N}+|[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]\p{M}*"
    r"|(?:\p{Lu}\p{M}*)+(?![\p{Ll}\p{M}])|(?:\p{Lu}\p{M}*)?(?:\p{Ll}\p{M}*)+|(?:\p{L}\p{M}*)+"
)
_ASCII_SEPARATORS = bytes(code for code in range(128) if not chr(code).isalnum())
_NOT_ALPHANUMERIC = regex.compile(r"[^\p{L}\p{N}]+")


def fold_name(text: str) -> str:
    """Return the letters and digits of `text` in lower case, without accents."""
    if text.isascii():  # several times faster, and called for every clip's file name
        return text.encode().translate(None, _ASCII_SEPARATORS).lower().decode()
    return _NOT_ALPHANUMERIC.sub("", unicodedata.normalize("NFKD", text.casefold())).replace("ı", "i")


_fold_word = lru_cache(maxsize=1 << 14)(fold_name)


def split_words(text: str) -> list[str]:
    """Return the folded words of `text`, split at separators, at digits and at case changes."""
    return [_fold_word(word) for word in _WORD.findall(text)]


def find_word_spans(text: str) -> list[tuple[int, int]]:
    """Return the start and end offsets in `text` of each word that `split_words` returns."""
    return [match.span() for match in _WORD.finditer(text)]
