"""Writes the benchmarks' tables into the manual, so that no figure is copied by hand."""

import re
from pathlib import Path

import pandas as pd

BENCHMARKS_PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def format_table(table: pd.DataFrame, number_format: str, corner: str = "") -> str:
    """Return `table` as Markdown, with its index as the first column under the heading `corner`.

    Floats are formatted with `number_format`, such as "{:.2f}"; other cells are kept as they are.
    """
    cells = table.astype(object).map(
        lambda cell: number_format.format(cell) if isinstance(cell, float) else str(cell),
        na_action="ignore",
    )
    rows = cells.where(table.notna(), "").itertuples()
    lines = [[corner, *table.columns], ["---", *["--:"] * table.shape[1]], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def write_table(
    name: str,
    table: pd.DataFrame,
    number_format: str,
    corner: str = "",
    path: Path = BENCHMARKS_PAGE,
) -> None:
    """Print `table`, and replace the block marked `name` in the page at `path` with it."""
    markdown = format_table(table, number_format, corner)
    print(markdown, end="\n\n", flush=True)
    start, end = f"<!-- table: {name} -->", "<!-- end table -->"
    block = f"{start}\n\n{markdown}\n\n{end}"
    page = path.read_text(encoding="utf-8")
    pattern = f"{re.escape(start)}.*?{end}"
    page, match_count = re.subn(pattern, lambda _: block, page, flags=re.DOTALL)
    path.write_text(page if match_count else f"{page}\n{block}\n", encoding="utf-8")
