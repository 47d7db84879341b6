"""In-memory files for the tests of reading."""

import io
import zipfile

import openpyxl
import pandas as pd


def make_workbook(merged=(), cells=None, **sheets):
    """Return an xlsx file of rows by sheet name; `merged` and `cells` apply to the first sheet."""
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append([None if pd.isna(cell) else cell for cell in row])
    for cell_range in merged:
        workbook.worksheets[0].merge_cells(cell_range)
    for reference, value in (cells or {}).items():
        workbook.worksheets[0][reference] = value
    workbook.save(buffer)
    return buffer.getvalue()


def make_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def write_files(directory, **contents):
    """Write each CSV text, whose rows are separated by whitespace, and return the paths."""
    paths = [directory / f"{name}.csv" for name in contents]
    for path, text in zip(paths, contents.values(), strict=True):
        path.write_text("\n".join(text.split()) + "\n", encoding="utf-8")
    return paths
