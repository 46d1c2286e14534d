"""The `fair` normalizer, which ignores differences of notation and keeps differences of wording.

Each text is folded: one form for each letter, no case and no punctuation, with every diacritic kept. Written
numbers, and words with several valid spellings, become choices. A language's rule file drives both steps.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from string import digits
from typing import override

from . import han
from .base import Normalizer
from .characters import (
    CharacterMap,
    collapse_spaces,
    compose_lines,
    find_characters,
    find_line_indices,
    join_lines,
)
from .languages import Rules, load_rules
from .numbers.finder import FRACTION_SIGNS, NumberFinder, Span
from .numbers.grammar import Grammar
from .readings import Choice, Parts, PreparedText, deduplicate

# Increment it whenever a change could alter a score.
VERSION = 1

# Signs that are read aloud, so that omitting one is an error. So are currency signs, found by category.
_SPOKEN_SIGNS = "%‰°&+=@§×"
_CHARACTER_REPLACEMENTS = {
    **dict.fromkeys("’‘ʼ´`′＇׳״", "'"),
    **dict.fromkeys("‐‑‒−﹣", "-"),
    **dict.fromkeys("•‧∙⋅・\u0387", "·"),
    # Armenian writes these inside a word, and tatweel only elongates an Arabic one.
    **dict.fromkeys("՛՜՞ـ", ""),
    "⁄": "/",
    "˚": "°",
    "٪": "%",
}
_APOSTROPHE_REPLACEMENTS = {"keep": "'", "join": "", "split": " "}
_SCRIPT_CONVERTERS = {"simplified": han.to_simplified, "traditional": han.to_traditional}
# NFKC would turn these into other words or numbers (² into 2, º into o), or split one letter into two.
_NOT_DECOMPOSED = re.compile("[ºª™℠\u0e33\u0eb3\u0587\u3131-\u318e²³¹⁰-₉¼-¾⅐-⅟]")
_VARIATION_SELECTOR = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_OUTER_APOSTROPHE = re.compile(r"'(?:(?![^\s'])|(?<![^\s']'))")
_STRAY_MIDDLE_DOT = re.compile("·(?:(?!l)|(?<!l·))")

# In folded text, the characters that may belong to a number or a sign.
_NUMBER_CHARACTERS = f"{digits}{_SPOKEN_SIGNS}{FRACTION_SIGNS}º$¢£¥€₺₹"
# In raw text, a possible Roman numeral. In lowercase it has two letters or more.
_ROMAN_NUMERAL = r"[IVXLivx](?![^\WIVXLivx])(?<!\w.)(?:(?<=[IVXL])[IVXL]*|[ivx]+)(?!\w)"
# A language without number rules keeps the punctuation of these, so that 3,5 is not 35 and -5 is not 5.
_PUNCTUATED_NUMBER = re.compile(r"(?:(?<![^\s(])-)?(?<!\d)\d+(?:[.,:/\u066b\u066c]\d+)+|(?<![^\s(])-\d+")
# The part of an entry in the `respell` table that changes: (old) is deleted, and (old>new) is replaced.
_RESPELLING = re.compile(r"\((?!\?)([^>)]+)>?(\w*)\)")
# Each ambiguous position doubles the spellings of a word.
_MAX_SPELLINGS = 16


class Fair(Normalizer):
    """The default normalizer. It leaves numbers in digits if `language` has no rules for them."""

    def __init__(self, language: str) -> None:
        super().__init__(language)
        self._rules = rules = load_rules(language)
        self._has_numbers = "numbers" in rules
        self.signature = f"fair/{VERSION}" + ("" if self._has_numbers else "+numbers-left-alone")
        letter_rules = rules.get("letters", {})
        self._is_traditional = letter_rules.get("script") == "traditional"
        self._repair = letter_rules.get("repair")
        self._letters = _LetterNormalizer(letter_rules)
        self._respeller = _Respeller(rules["respell"]) if "respell" in rules else None
        self._variants = _VariantFinder(rules["either"], self._fold) if "either" in rules else None
        # A line may contain a choice if one of these matches it before folding.
        self._raw_text_patterns = [self._variants.trigger] if self._variants else []
        if self._has_numbers:
            not_roman = rules["numbers"].get("not_roman", "L")
            self._raw_text_patterns.append(re.compile(rf"{_ROMAN_NUMERAL}(?<!\b[{not_roman}])"))

    @override
    def prepare(self, texts: Sequence[str]) -> list[PreparedText]:
        if not texts:
            return []
        raw = join_lines(texts)
        if self._repair:
            raw = re.sub(self._repair["find"], self._repair["to"], raw)
        folded = self._fold(raw)
        prepared: list[PreparedText] = [*folded.split("\n")]
        indices = self._find_candidate_lines(raw, folded)
        if not indices:
            return prepared
        raw_lines = raw.split("\n")
        # Case and punctuation are kept at this stage, because they decide how a number is read.
        candidates = _standardize_text(compose_lines("\n".join([raw_lines[index] for index in indices])))
        splits = [self._split_at_choices(line) for line in candidates.split("\n")]
        # One call folds the literal text of all lines, which is much faster than a call for each.
        literals = iter(self._fold("\n".join([text for texts, _ in splits for text in texts])).split("\n"))
        for index, (_, choices) in zip(indices, splits, strict=True):
            parts: Parts = [next(literals)]
            for choice in choices:
                parts += [choice, next(literals)]
            if choices:
                prepared[index] = list(filter(None, parts))
        return prepared

    @override
    def prepare_pairs(
        self, references: list[str], predictions: list[str], is_sole_reference: Sequence[bool]
    ) -> tuple[list[PreparedText], list[PreparedText]]:
        if self._is_traditional:
            references, predictions = han.reconcile_pairs(references, predictions)
        return super().prepare_pairs(references, predictions, is_sole_reference)

    @override
    def _prepare_unpaired(self, texts: Sequence[str]) -> list[PreparedText]:
        return self.prepare([*map(han.convert_text_to_traditional, texts)] if self._is_traditional else texts)

    @cached_property
    def _number_finder(self) -> NumberFinder:
        return NumberFinder(Grammar(self._rules, self.separator), self._fold)

    def _fold(self, lines: str) -> str:
        lines = self._letters.fold(lines)
        return self._respeller.respell(lines) if self._respeller else lines

    def _find_candidate_lines(self, raw: str, folded: str) -> set[int]:
        """Return the indices of the lines that may contain a choice, given their `raw` and `folded` forms."""
        folded_offsets = find_characters(_NUMBER_CHARACTERS if self._has_numbers else digits, folded)
        raw_offsets = [
            match.start() for pattern in self._raw_text_patterns for match in pattern.finditer(raw)
        ]
        return find_line_indices(folded_offsets, folded) | find_line_indices(raw_offsets, raw)

    def _split_at_choices(self, text: str) -> tuple[list[str], Parts]:
        """Return the n + 1 literal texts around the n choices in `text`, and those choices."""
        if self._has_numbers:
            spans = list(self._number_finder.find_numbers(text))
        else:
            spans = [Span(*match.span(), match[0]) for match in _PUNCTUATED_NUMBER.finditer(text)]
        if self._variants and self._variants.trigger.search(text):
            spans = sorted([*spans, *self._variants.find_words(text)], key=lambda span: span.start)
        literals, choices, offset = [], [], 0
        for start, end, choice in spans:
            if start >= offset:
                literals.append(text[offset:start])
                choices.append(choice)
                offset = end
        return [*literals, text[offset:]], choices


def _standardize_character(character: str) -> str:
    """Return the standard form of a letter, digit, space or dash, or "" for an invisible character."""
    category = unicodedata.category(character)
    if character in _CHARACTER_REPLACEMENTS:
        return _CHARACTER_REPLACEMENTS[character]
    if category in ("Cf", "Me") or _VARIATION_SELECTOR.match(character):
        return ""
    if category == "Nd":
        return str(unicodedata.decimal(character))
    if category in ("Sk", "Cc", "Cs") or character.isspace():
        return " "
    return character if _NOT_DECOMPOSED.match(character) else unicodedata.normalize("NFKC", character)


_standardize_text = CharacterMap(_standardize_character)


class _LetterNormalizer:
    """Removes case and punctuation, according to a rule file's `letters` table."""

    def __init__(self, rules: Rules) -> None:
        apostrophe = _APOSTROPHE_REPLACEMENTS[rules.get("apostrophes", "keep")]
        self._replacements: dict[str, str] = {"İ": "i", "'": apostrophe, **rules.get("replace", {})}
        self._convert_script = _SCRIPT_CONVERTERS.get(rules.get("script", ""), str)
        self._fold_characters = CharacterMap(
            lambda character: "".join(map(self._fold_character, _standardize_character(character)))
        )

    def fold(self, lines: str) -> str:
        lines = self._fold_characters(compose_lines(lines))
        # Searching for one character is much faster than each substitution.
        if "\u0307" in lines:
            # Lowercasing İ without Turkish rules gives an i with a combining dot.
            lines = lines.replace("i\u0307", "i")
        if "'" in lines:
            lines = _OUTER_APOSTROPHE.sub(" ", lines)
        if "·" in lines:
            lines = _STRAY_MIDDLE_DOT.sub(" ", lines)
        return collapse_spaces(compose_lines(lines))

    def _fold_character(self, character: str) -> str:
        if character in self._replacements:
            return self._replacements[character]
        category = unicodedata.category(character)
        if category == "Sc" or character in _SPOKEN_SIGNS:
            return f" {character} "
        if category[0] not in "LMN" and category not in ("Co", "Cn") and character != "·":
            return " "
        lowercase = character.lower()
        return self._convert_script(self._replacements.get(lowercase, lowercase))


class _Respeller:
    """Rewrites folded words to a canonical spelling, according to a rule file's `respell` table."""

    def __init__(self, rules: Rules) -> None:
        self._trigger = re.compile(rules["find"])
        entries = " ".join(value for key, value in rules.items() if key != "find").split()
        self._rewrites = []
        for entry in entries:
            (_, replacement), *_ = _RESPELLING.findall(entry)
            self._rewrites.append((re.compile(_RESPELLING.sub(r"(\1)", entry)), replacement))
        self._respell_word = lru_cache(1 << 16)(self._apply_rewrites)

    def respell(self, lines: str) -> str:
        # Searching for the trigger and then for its word's boundaries is much faster than visiting each word.
        words = lines.replace("\n", " ") + " "
        parts, offset = [], 0
        while match := self._trigger.search(words, offset):
            start, end = words.rfind(" ", 0, match.start()) + 1, words.find(" ", match.start())
            parts += [lines[offset:start], self._respell_word(lines[start:end])]
            offset = end
        return "".join(parts) + lines[offset:]

    def _apply_rewrites(self, word: str) -> str:
        for pattern, replacement in self._rewrites:
            if match := pattern.search(word):
                word = word[: match.start(1)] + replacement + word[match.end(1) :]
        return word


class _VariantFinder:
    """Finds words that match several spellings, according to a rule file's `either` table."""

    def __init__(self, rules: Rules, fold: Callable[[str], str]) -> None:
        self.trigger = re.compile(rules["find"])
        self._word = re.compile(rules["word"])
        self._rewrites = [(re.compile(pattern), replacement) for pattern, replacement in rules["rewrite"]]
        self._fold = fold

    def find_words(self, text: str) -> Iterator[Span]:
        for word in self._word.finditer(text):
            spellings = [word[0]]
            # The loop also visits the spellings that it appends.
            for spelling in spellings:
                if len(spellings) < _MAX_SPELLINGS:
                    spellings += [
                        spelling[: match.start()] + replacement + spelling[match.end() :]
                        for pattern, replacement in self._rewrites
                        for match in pattern.finditer(spelling)
                    ][:_MAX_SPELLINGS]
            yield Span(*word.span(), Choice(deduplicate(map(self._fold, spellings))))
