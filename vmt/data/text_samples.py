"""Built-in samples for the text recipes."""

import random

import numpy as np

from vmt.data.formats.corpora import ParallelCorpus
from vmt.data.labelled import Labelled
from vmt.data.splits import Splits
from vmt.data.strings import Strings

_ENGLISH = (
    "zero one two three four five six seven eight nine ten eleven twelve "
    "thirteen fourteen fifteen sixteen seventeen eighteen nineteen",
    "twenty thirty forty fifty sixty seventy eighty ninety",
)
_GERMAN = (
    "null eins zwei drei vier fünf sechs sieben acht neun zehn elf zwölf "
    "dreizehn vierzehn fünfzehn sechzehn siebzehn achtzehn neunzehn",
    "zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig neunzig",
)


def _spelled(number: int, german: bool) -> str:
    small, tens = (words.split() for words in (_GERMAN if german else _ENGLISH))
    if number < 20:
        return small[number]
    ten, unit = tens[number // 10 - 2], small[number % 10]
    if number % 10 == 0:
        return ten
    return f"{unit.replace('eins', 'ein')} und {ten}" if german else f"{ten} {unit}"


def number_pairs(count: int = 4000) -> ParallelCorpus:
    """Synthetic: lists of numbers in English words, and in German ones, which put the units first."""
    draws = random.Random(0)
    lists = [[draws.randrange(100) for _ in range(draws.randint(2, 4))] for _ in range(count)]
    sides = (
        Strings(", ".join(_spelled(number, german) for number in each) for each in lists) for german in (False, True)
    )
    return ParallelCorpus(*sides)


def number_languages() -> Splits[Labelled]:
    """Synthetic: which of the two languages a list of numbers is in."""
    pairs = number_pairs(600)
    sides = ((pairs.sources, "English"), (pairs.targets, "German"))
    data = Labelled.from_pairs((text, language) for texts, language in sides for text in texts)
    held = np.arange(len(data)) % 6 == 0
    return Splits(data.take(np.flatnonzero(~held)), data.take(np.flatnonzero(held)), held_out=True)


def python_reference() -> str:
    """The language reference that comes with Python."""
    from pydoc_data.topics import topics

    return "\n".join(dict.fromkeys(topics.values()))[:300_000]
