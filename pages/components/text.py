"""Users' text in elements that render Markdown: messages, captions, headings and labels."""

import re
from collections.abc import Iterable


def escape_markdown(text: object) -> str:
    """Return Markdown that shows `text` as it is. Only a code span is safe; backslashes are not."""
    line = " ".join(str(text).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}"


def format_bullets(lines: Iterable[object]) -> str:
    """Return a Markdown list of `lines`, each escaped."""
    return "\n".join(f"- {escape_markdown(line)}" for line in lines)
