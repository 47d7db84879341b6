"""Normalising column names and cell values, and matching them to the topics of vocabulary.toml."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

VOCABULARY: dict[str, list[str]] = {
    topic: entries.replace("\n", ",").replace(", ", ",").strip(",").split(",")
    for topic, entries in tomllib.loads(
        files("msvi_core.data").joinpath("vocabulary.toml").read_text(encoding="utf-8")
    ).items()
}

_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")


def normalize_text(text: str) -> str:
    """Return `text` without differences of case, spacing, a trailing full stop or '.0'."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0$|^([^.]+)\.$", r"\1\2", text)


def split_words(name: str) -> list[str]:
    """Return the words of `name` in lower case and without accents: 'FechaÉxitus_2' has three."""
    if not name.isascii():
        letters = unicodedata.normalize("NFKD", name.replace("ß", "ss"))
        name = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return [word.lower() for word in _WORD_PATTERN.findall(name)]


def matches_topic(name: str, *topics: str) -> bool:
    """Return whether `name`, a column name or a value, has a word or phrase of any of `topics`."""
    text = " ".join(split_words(name))
    return any(_compile_pattern((topic,)).search(text) for topic in topics)


def affirms_topic(value: str, *topics: str) -> bool:
    """Return whether `value` matches one of `topics` without negating it, as 'not dead' does."""
    for topic in topics:
        # One who "died awaiting transfer" did die; one "awaiting discharge" has not left.
        negations = ("negation",) if topic == "death" else ("negation", "pending")
        if matches_topic(value, topic) and not matches_topic(
            " ".join(remove_topic_words(value, topic)), *negations
        ):
            return True
    return False


def remove_topic_words(name: str, *topics: str) -> list[str]:
    """Return the words of `name` that belong to none of `topics`."""
    return _compile_pattern(topics).sub(" ", " ".join(split_words(name))).split()


@cache
def _compile_pattern(topics: tuple[str, ...]) -> re.Pattern[str]:
    entries = sorted((e for topic in topics for e in VOCABULARY[topic]), key=len, reverse=True)
    return re.compile(r"\b(?:" + "|".join(e.replace("*", r"\w*") for e in entries) + r")\b")


def quote_values(values: Iterable[object], max_count: int = 5) -> str:
    """Return up to `max_count` of `values`, quoted for a message: "a", "b" and 3 more."""
    texts = [str(value) for value in values]
    shown = [f'"{text if len(text) <= 60 else text[:57] + "..."}"' for text in texts[:max_count]]
    if len(texts) > max_count:
        shown.append(f"{len(texts) - max_count:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
