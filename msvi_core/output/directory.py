"""All-or-nothing replacement of the files in an output directory.

New files are written to a staging directory, the files that they replace are moved into it, and
only then are the new ones moved out. The staging directory records enough for `recover_directory`
to undo a replacement that was interrupted at any step, even by SIGKILL.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from msvi_core.errors import DataError

_STAGING_PREFIX = ".unfinished-"
_JOURNAL_NAME = "journal.json"
"""Lists the new files. It exists from the first move until the last has succeeded."""


def write_files(
    contents: Mapping[str, bytes], output_directory: str | Path, obsolete_names: Iterable[str] = ()
) -> None:
    """Write all of `contents` into a directory, or leave the directory as it was.

    Parameters
    ----------
    contents : mapping of str to bytes
        The data of each file, by file name.
    output_directory : str or Path
        Created if necessary.
    obsolete_names : iterable of str
        Files of an earlier run that are removed as part of the same replacement.

    Raises
    ------
    DataError
        If an existing file cannot be replaced, for example because Excel has it open.
    """
    directory = Path(output_directory)
    directory.mkdir(parents=True, exist_ok=True)
    recover_directory(directory)
    staging = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=directory))
    try:
        (staging / "new").mkdir()
        (staging / "old").mkdir()
        for name, data in contents.items():
            _write_durably(staging / "new" / name, data)
        _write_durably(staging / "journal.tmp", json.dumps(list(contents)).encode())
        (staging / "journal.tmp").replace(staging / _JOURNAL_NAME)
        for name in dict.fromkeys([*contents, *obsolete_names]):
            _move_to_backup(directory / name, staging / "old" / name)
        for name in contents:
            (staging / "new" / name).replace(directory / name)
        (staging / _JOURNAL_NAME).unlink()
    finally:
        _remove_staging_directory(staging)


def recover_directory(directory: Path) -> None:
    """Undo any interrupted replacement in `directory`, and delete its temporary files.

    Those files can hold patients' rows.
    """
    for staging in directory.glob(f"{_STAGING_PREFIX}*"):
        if staging.is_dir() and not staging.is_symlink():
            _remove_staging_directory(staging)


def _write_durably(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _move_to_backup(path: Path, backup_path: Path) -> None:
    """Move `path`, if it exists, to `backup_path`. Windows refuses this for an open file."""
    if path.is_dir():
        raise DataError(f"{path} is a directory, so it cannot be replaced. No file was changed.")
    try:
        path.replace(backup_path)
    except FileNotFoundError:
        pass
    except PermissionError:
        raise DataError(
            f"{path} cannot be replaced. If it is open in another program, such as Excel or Word,"
            " close it and try again. No file was changed."
        ) from None


def _remove_staging_directory(staging: Path) -> None:
    """Roll back the moves of an uncommitted replacement, then delete `staging`."""
    journal, directory = staging / _JOURNAL_NAME, staging.parent
    if journal.exists():
        for name in (Path(name).name for name in json.loads(journal.read_bytes())):
            # Moving back, rather than deleting, makes an interrupted rollback safe to repeat.
            if not (staging / "new" / name).exists() and (directory / name).exists():
                (directory / name).replace(staging / "new" / name)
        for backup_path in list((staging / "old").iterdir()):
            backup_path.replace(directory / backup_path.name)
        journal.unlink()
    shutil.rmtree(staging)
