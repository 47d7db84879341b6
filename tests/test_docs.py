import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import msvi_core
from msvi_core import Reading, Settings
from msvi_core.cli.options import get_option_name
from msvi_core.output.exports import EXPORTS
from msvi_core.samples import EXAMPLE

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted(
        [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "sample_data/README.md"]
    )
}
PYTHON_BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)


@pytest.fixture
def user_directory(tmp_path, monkeypatch):
    """A working directory with the files that the manual's examples name."""
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    table = pd.read_csv(EXAMPLE.path).head(600).rename(columns={EXAMPLE.mapping.id: "id"})
    table.to_csv(tmp_path / "cohort.csv", index=False)
    laboratory = pd.DataFrame({"patient": table["id"], "sodium": 130 + table.index % 15})
    laboratory.to_csv(tmp_path / "labs.csv", index=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_python_blocks_run_in_order(page, user_directory):
    namespace = {}
    for index, block in enumerate(PYTHON_BLOCK.findall(PAGES[page]), 1):
        exec(compile(block, f"{page}, block {index}", "exec"), namespace)
    assert len(namespace) > 1
    if page == "docs/python.md":
        assert {path.name for path in (user_directory / "results").iterdir()} >= set(EXPORTS)


def test_every_option_and_export_is_documented():
    options = [get_option_name(name) for name in (*Settings.model_fields, *Reading.model_fields)]
    assert [option for option in options if option not in PAGES["docs/command-line.md"]] == []
    assert [name for name in EXPORTS if name not in PAGES["docs/outputs.md"]] == []


def test_relative_links_resolve():
    broken = [
        (page, target)
        for page, text in PAGES.items()
        for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]*)?\)", text)
        if not (ROOT / page).parent.joinpath(target).exists()
    ]
    assert broken == []


def test_every_public_name_is_in_the_reference():
    assert [name for name in msvi_core.__all__ if f"`{name}`" not in PAGES["docs/python.md"]] == []
