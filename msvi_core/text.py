"""Counts and lists as they are written in messages and sentences."""

from collections.abc import Iterable


def format_count(count: int, noun: str) -> str:
    """Return `count` with its regular `noun`, such as '1 event' or '2,943 events'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Iterable[object], max_items: int | None = 6) -> str:
    """Join `items` as 'a, b and c'.

    A list longer than `max_items` ends with the number omitted ('a, b and 3 more'). Pass None to
    name every item.
    """
    names = [str(item) for item in items]
    if max_items is not None and len(names) > max_items:
        names[max_items - 1 :] = [f"{len(names) - max_items + 1:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
