import os
import subprocess
import sys
from pathlib import Path

import pytest

from msvi_core import DataError
from msvi_core.output.directory import recover_directory, write_files

OLD = {"a": b"old", "b": b"old", "obsolete": b"old"}
NEW = {"a": b"new", "b": b"new", "c": b"new"}
MOVE_COUNT = 8  # the journal, four attempts to move an old file aside, and three new files


def read_directory(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def directory(tmp_path):
    write_files(OLD, tmp_path)
    return tmp_path


def test_replacement_removes_obsolete_files_and_keeps_others(directory):
    (directory / "notes.txt").write_bytes(b"mine")
    write_files(NEW, directory, obsolete_names=["obsolete", "absent"])
    assert read_directory(directory) == NEW | {"notes.txt": b"mine"}


def test_failed_write_keeps_old_files(directory):
    with pytest.raises(TypeError, match="bytes-like"):
        write_files({"a": b"new", "b": None}, directory)
    assert read_directory(directory) == OLD


def test_file_open_in_excel_keeps_old_files(directory, monkeypatch):
    def replace_unless_locked(source, destination):
        if directory / "b" in (source, destination):
            raise PermissionError(13, "The file is being used by another process")
        source.rename(destination)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    with pytest.raises(DataError, match=r"b cannot be replaced.*close it.*No file was changed"):
        write_files(NEW, directory)
    assert read_directory(directory) == OLD


@pytest.mark.parametrize("move_index", range(MOVE_COUNT))
def test_interruption_after_any_move_keeps_old_files(directory, monkeypatch, move_index):
    calls = iter(range(100))

    def replace_then_interrupt(source, destination):
        try:
            source.rename(destination)
        finally:
            if next(calls) == move_index:
                raise KeyboardInterrupt("interrupted")

    monkeypatch.setattr(Path, "replace", replace_then_interrupt)
    with pytest.raises(KeyboardInterrupt, match="interrupted"):
        write_files(NEW, directory, ["obsolete"])
    assert read_directory(directory) == OLD


def test_killed_run_is_rolled_back_and_its_temporary_files_deleted(directory):
    script = f"""
import os, pathlib
from msvi_core.output.directory import write_files
def replace_or_exit(source, destination):
    if source.parent.name == "new" and source.name == "b":
        os._exit(9)
    source.rename(destination)
pathlib.Path.replace = replace_or_exit
write_files({NEW!r}, {os.fspath(directory)!r})
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert read_directory(directory)["a"] == b"new"
    recover_directory(directory)
    assert read_directory(directory) == OLD


def test_staging_directory_of_version_0_1_is_deleted(directory):
    (directory / ".unfinished-abc").mkdir()
    (directory / ".unfinished-abc" / "residuals.csv").write_bytes(b"patient")
    write_files(NEW, directory, ["obsolete"])
    assert read_directory(directory) == NEW
