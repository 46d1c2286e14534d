"""The interpreter of a rule file's number tables.

In a template, `a|b` and `(a|b)` are alternatives and `{name}` is a field. docs/normalizers.md describes the
tables, and the notation of the rule sets in `spell`.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice, product
from typing import Any, NamedTuple

from ..languages import Rules
from ..readings import deduplicate

# Bounds the work on one template. Only numbers of a dozen digits or more have so many readings.
_MAX_READINGS = 600
_MAX_CONCATENATIONS = 64
_INNERMOST_GROUP = re.compile(r"\(([^()]*)\)")
_FIELD = re.compile(r"\{([^{}]*)\}")
_NUMBERED_RULE = re.compile(r"(\d+(?:e\d+)?)(?:/(\d+))?: ?(.*)", re.DOTALL)
_CONDITIONAL = re.compile(r"\[([^\]:]*):?([^\]]*)\]")


@dataclass(slots=True)
class Readings:
    """Readings that are always valid, and loose ones that could hide an error: see `Choice`."""

    strict: Sequence[str] = ()
    loose: Sequence[str] = ()

    def __add__(self, other: "Readings") -> "Readings":
        return Readings([*self.strict, *other.strict], [*self.loose, *other.loose])

    def transform(self, function: Callable[[Sequence[str]], Sequence[str]]) -> "Readings":
        """Return the result of `function` on the strict readings and on the loose ones."""
        return Readings(function(self.strict), function(self.loose) if self.loose else ())


class Noun(NamedTuple):
    """The readings of a unit or scale word after the number one, and after any other."""

    singular: tuple[str, ...]
    plural: tuple[str, ...]
    is_currency: bool = False


@cache
def expand_template(template: str) -> tuple[str, ...]:
    """Return the alternatives of `template`: `a(b|c)|d` gives `ab`, `ac` and `d`."""
    group = _INNERMOST_GROUP.search(template)
    if not group:
        return tuple(template.split("|"))
    prefix, suffix = template[: group.start()], template[group.end() :]
    options = group[1].split("|")
    return deduplicate(text for option in options for text in expand_template(prefix + option + suffix))


@cache
def _split_fields(template: str) -> list[list[str]]:
    """Return each alternative of `template`, with literal texts at even indices and fields at odd ones."""
    return [_FIELD.split(text) for text in expand_template(template)]


class Rewrites:
    """Pairs of a regular expression and its replacement, which may have alternatives."""

    def __init__(self, pairs: Iterable[Sequence[str]]) -> None:
        self._pairs = [(re.compile(pattern), expand_template(replacement)) for pattern, replacement in pairs]
        self._any_pattern = re.compile("|".join(pattern.pattern for pattern, _ in self._pairs), re.MULTILINE)

    def apply_first(self, text: str) -> list[str]:
        """Return the results of the first pair that matches `text`, or else `text` itself."""
        for pattern, replacements in self._pairs:
            if pattern.search(text):
                return [pattern.sub(replacement, text) for replacement in replacements]
        return [text]

    def add_variants(self, texts: Iterable[str]) -> list[str]:
        """Return `texts`, followed by the results of each combination of the pairs on them."""
        variants = list(texts)
        if not self._pairs or not self._any_pattern.search("\n".join(variants)):
            return variants
        for pattern, replacements in self._pairs:
            matching = list(filter(pattern.search, variants[:_MAX_READINGS]))
            variants += [pattern.sub(replacement, text) for replacement in replacements for text in matching]
        return variants


class _Rule(NamedTuple):
    divisor: int
    template: str


class Speller:
    """Spells integers with `rule_sets` modelled on CLDR's, but returns every valid reading instead of one."""

    def __init__(self, rule_sets: Rules) -> None:
        self._rule_sets = rule_sets
        self._get_rules = cache(self._parse_rule_set)
        self._get_rewrites = cache(lambda name: Rewrites(rule_sets[name]["rewrite"]))
        self.spell = lru_cache(1 << 15)(self._spell)

    def _spell(self, number: int, name: str, caller: str = "") -> tuple[str, ...]:
        """Return the readings of `number` in the rule set `name`, or () if it has no rule for `number`.

        `caller` is the rule set that referred to `name`, which `{=}` refers back to.
        """
        if isinstance(self._rule_sets.get(name), dict):
            sources, rewrites = self.spell(number, self._rule_sets[name]["from"]), self._get_rewrites(name)
            return deduplicate(text for source in sources for text in rewrites.apply_first(source))
        bases, rules = self._get_rules(name)
        if not bases or number < bases[0]:
            return ()
        divisor, template = rules[bases[bisect_right(bases, number) - 1]]
        quotient, remainder = divmod(number, divisor)
        operands = {"<": quotient, ">": remainder, "=": number}
        readings: list[str] = []
        for tokens in _parse_rule_template(template, remainder > 0):
            slots: list[Sequence[str]] = []
            for operator, text in tokens:
                if not operator:
                    slots.append((text,))
                elif text:
                    slots.append(self.spell(operands[operator], text, name))
                else:
                    slots.append(self.spell(operands[operator], caller if operator == "=" else name))
            readings += map("".join, product(*slots))
        return deduplicate(readings)[:_MAX_READINGS]

    def _parse_rule_set(self, name: str) -> tuple[list[int], dict[int, _Rule]]:
        """Return the sorted base numbers of the rule set `name`, and the rule for each."""
        rules: dict[int, _Rule] = {}
        base = -1
        for rule in filter(None, map(str.strip, self._rule_sets.get(name, "").split(";"))):
            if rule.startswith("like "):
                _, inherited_rules = self._get_rules(rule.removeprefix("like "))
                rules |= inherited_rules
                continue
            match = _NUMBERED_RULE.fullmatch(rule)
            number, divisor, template = match.groups() if match else (None, None, rule)
            base = int(float(number)) if number else base + 1
            rules[base] = _Rule(int(divisor) if divisor else 10 ** (len(str(base)) - 1), template)
        return sorted(rules), rules


@cache
def _parse_rule_template(template: str, has_remainder: bool) -> list[list[tuple[str, str]]]:
    """Return each alternative as tokens: an operator with a rule set's name, or "" with literal text."""
    if template == "-":
        return []
    return [
        [(part[0], part[1:]) if index % 2 else ("", part) for index, part in enumerate(parts) if part]
        for parts in _split_fields(_CONDITIONAL.sub(r"\1" if has_remainder else r"\2", template))
    ]


class Grammar:
    """The number tables of a language's `rules`. `separator` is the text between its words."""

    def __init__(self, rules: Rules, separator: str) -> None:
        self.separator = separator
        self.numbers: Rules = rules["numbers"]
        self.clock: Mapping[str, str] = rules.get("clock", {})
        self._rule_sets = rules["spell"]
        self.spell = Speller(rules["spell"]).spell
        self.list_spellings = lru_cache(1 << 14)(self._list_spellings)
        self.digits = {str(digit): self.spell(digit, "cardinal")[0] for digit in range(10)}
        self.variants, self.lenient, self.digit_variants, self.joins = (
            Rewrites(self.numbers.get(key, ())) for key in ("variants", "lenient", "digit_variants", "joins")
        )
        self.months: list[str] = self.numbers.get("months", "").split()
        self.function_words = frozenset(self.numbers.get("function_words", "").split())
        self.ordinals, self.fractions, self.links, self.signs = (
            _expand_keys(rules.get(key, {})) for key in ("ordinals", "fractions", "links", "signs")
        )
        self.range_words = frozenset(self.fill(self.links.get("-", "")).loose)
        self._load_units(_expand_keys(rules.get("units", {})), _expand_keys(rules.get("currencies", {})))
        self._load_scales(rules.get("scales", {}))

    def _load_units(self, units: Mapping[str, str], currencies: Mapping[str, str]) -> None:
        self.currency_signs = list(currencies)
        self.unit_signs = [*units, *currencies]
        self.units = {sign: _parse_noun(forms) for sign, forms in units.items()}
        for sign, forms in currencies.items():
            noun = self.units[sign] = _parse_noun(forms, is_currency=True)
            # A currency in words is read as written, but cents may follow it.
            for word in noun.singular + noun.plural:
                if "{" not in word:
                    self.units.setdefault(word, Noun((word,), (word,), is_currency=True))
        for sign in self.unit_signs:
            # A sign keeps its meaning after a number in words: veinte %.
            if not sign[0].isalpha():
                noun = self.units[sign]
                self.signs[sign] = "|".join(noun.plural + noun.singular).replace("{n}", "")

    def _load_scales(self, scales: Mapping[str, str]) -> None:
        self.scale_nouns: dict[int, Noun] = {}  # The words for each factor, such as 1,000,000.
        self.scales: dict[str, tuple[int, Noun]] = {}  # The factor and the readings of each written form.
        for keys, forms in scales.items():
            number, *abbreviations = keys.split()
            value, noun = int(float(number)), _parse_noun(forms)
            self.scale_nouns[value] = noun
            self.scales |= {word: (value, Noun((word,), (word,))) for word in noun.singular + noun.plural}
            self.scales |= {abbreviation.replace("_", " "): (value, noun) for abbreviation in abbreviations}

    def _list_spellings(self, number: int, *names: str) -> tuple[str, ...]:
        """Return the readings of `number` in the rule sets `names`, with their regional variants."""
        texts = [text for name in names if name in self._rule_sets for text in self.spell(number, name)]
        return deduplicate(self.variants.add_variants(texts))

    def fill(self, template: str, **fields: Sequence[str]) -> Readings:
        """Return `template` with each combination of `fields`. Alternatives that start with ~ are loose."""
        texts: list[str] = []
        for parts in _split_fields(template) if template else ():
            slots = [fields[part] if index % 2 else (part,) for index, part in enumerate(parts)]
            texts += map("".join, islice(product(*slots), _MAX_READINGS))
        loose = [text[1:] for text in texts if text.startswith("~")]
        return Readings([text for text in texts if not text.startswith("~")], loose)

    def concatenate(self, slots: Iterable[Sequence[str]]) -> list[str]:
        """Return the texts that consist of one reading from each of `slots`."""
        return list(map(self.separator.join, islice(product(*slots), _MAX_CONCATENATIONS)))


def _expand_keys(table: Mapping[str, Any]) -> dict[str, str]:
    """Return `table` with an entry for each space-separated spelling in a key. `_` is a space inside one."""
    return {key.replace("_", " "): value for keys, value in table.items() for key in keys.split()}


def _parse_noun(forms: str, is_currency: bool = False) -> Noun:
    singular, _, plural = forms.partition("/")
    return Noun(expand_template(singular), expand_template(plural or singular), is_currency)
