"""A multiple-choice question, in the form that a model answers best."""

from collections.abc import Sequence
from string import ascii_uppercase

from vmt.base.errors import require

MOST_CHOICES = 100


def posed(question: str, choices: Sequence[str], instructed: bool) -> tuple[str, list[list[str]]]:
    """The prompt, and for each choice the answers that count for it.

    A model that follows instructions is shown the choices, since it would often name the same thing in other words.
    Yes and no are the exception: as letters, it gets them right no more often than chance.
    """
    require(2 <= len(choices) <= MOST_CHOICES, f"give from 2 to {MOST_CHOICES} choices, not {len(choices)}")
    require(all(map(str.strip, choices)), "a choice is empty")
    plain = {text.lower().strip(" .") for text in choices}
    require(len(plain) == len(choices), "the choices must differ in more than case")
    question, choices = question.strip(), [" ".join(text.split()) for text in choices]
    if instructed and plain != {"yes", "no"} and len(choices) <= len(ascii_uppercase):
        letters = ascii_uppercase[: len(choices)]
        listed = "".join(f"{letter}. {text}\n" for letter, text in zip(letters, choices, strict=True))
        prompt = f"Question: {question}\nChoices:\n{listed}Answer with the letter."
        return prompt, [[f"Answer: {letter}", letter, f"{letter}."] for letter in letters]
    cased = (dict.fromkeys((text, text[0].upper() + text[1:])) for text in choices)
    forms = [[text + stop for text in each for stop in ("", ".")] for each in cased]
    return question + "\nGive a very brief answer." * instructed, forms
