"""The examples in the manual."""

import re
from pathlib import Path

import msvi_core as msvi
from tests.data.helpers import (
    format_paths,
    read_text,
)

MAPPINGS = Path(__file__).parents[2] / "docs" / "mappings.md"


def test_documented_layouts_give_same_stays():
    text = MAPPINGS.read_text(encoding="utf-8")
    examples = re.findall(r"```csv\n(.*?)```\s*```json\n(.*?)```", text, re.DOTALL)
    cohort = [
        format_paths(msvi.build_cohort(read_text(rows), msvi.Mapping.from_json(keys)))
        for rows, keys in examples
    ]
    assert cohort == [{"A": "Ward 0 ICU 2 Death 9", "B": "Ward 0 Discharge 6"}] * 4
