"""gzip and ZIP archives, decompressed in memory within `limits.MAX_UNPACKED_BYTES`."""

import gzip
import io
import zipfile
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import Any

from msvi_core.data import limits
from msvi_core.errors import DataError

GZIP_SIGNATURE = b"\x1f\x8b"
ZIP_SIGNATURE = b"PK\3\4"

_CHUNK_BYTES = 1 << 24
_OFFICE_MEMBERS = {"[Content_Types].xml", "mimetype"}


def read_stream(stream: Any, check_size: Callable[[int], None]) -> bytes:
    """Read a binary or text `stream` in chunks, calling `check_size` with the bytes so far."""
    buffer = io.BytesIO()
    while chunk := stream.read(_CHUNK_BYTES):
        buffer.write(chunk.encode() if isinstance(chunk, str) else chunk)
        check_size(buffer.tell())
    return buffer.getvalue()


def decompress_gzip(data: bytes, used_bytes: int = 0) -> bytes:
    """Decompress `data`, given that `used_bytes` of the unpacked limit are already taken."""
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
        return read_stream(stream, lambda size: limits.check_unpacked_size(used_bytes + size))


def is_table_archive(data: bytes) -> bool:
    """Return whether `data` is a ZIP archive of files, as opposed to an office document."""
    if not data.startswith(ZIP_SIGNATURE):
        return False
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return _OFFICE_MEMBERS.isdisjoint(archive.namelist())


def list_members(data: bytes, extensions: tuple[str, ...]) -> list[str]:
    """Return the sorted paths of the archive's files that have one of `extensions`."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        paths = map(PurePosixPath, archive.namelist())
    return sorted(
        str(path)
        for path in paths
        if path.suffix[1:].lower() in set(extensions) - {"zip"}
        and not any(part.startswith((".", "__MACOSX", "~$")) for part in path.parts)
        and not path.stem.lower().startswith(("readme", "license", "licence", "sha256sums"))
    )


def extract_members(data: bytes, extensions: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
    """Yield the path and the decompressed contents of each file that `list_members` returns."""
    names = list_members(data, extensions)
    if not 0 < len(names) <= limits.MAX_TABLES:
        raise DataError(
            f"The archive holds {len(names):,} files in a format that msvi reads; it must hold"
            f" from 1 to {limits.MAX_TABLES}."
        )
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # zipfile never returns more than a member's declared size.
        used_bytes = sum(archive.getinfo(name).file_size for name in names)
        limits.check_unpacked_size(used_bytes)
        for name in names:
            if archive.getinfo(name).flag_bits & 1:
                raise DataError("The archive is protected by a password. Unpack it first.")
            content = archive.read(name)
            if content.startswith(GZIP_SIGNATURE):
                content = decompress_gzip(content, used_bytes)
                used_bytes += len(content)
            elif content.startswith(ZIP_SIGNATURE):
                used_bytes += measure_unpacked_size(content)
                limits.check_unpacked_size(used_bytes)
            yield name, content


def measure_unpacked_size(data: bytes) -> int:
    """Return the total declared size in bytes of the members of the ZIP archive `data`."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return sum(member.file_size for member in archive.infolist())
