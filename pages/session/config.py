"""The server's limits, which the `MSVI_*` environment variables set."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import psutil
from joblib import cpu_count

from msvi_core.errors import DataError


@dataclass(frozen=True)
class ServerLimits:
    """Each field is set by `MSVI_` followed by its name in upper case."""

    idle_minutes: float = 120.0
    """How long a workspace is kept after its last use."""
    max_memory_mb: float = psutil.virtual_memory().total // 2_000_000
    """The cap on all workspaces together; by default half of the physical memory."""
    cores: int = cpu_count()
    """How many processor cores the jobs share."""
    max_queue: int = 20
    """How many jobs may wait for a core."""

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Self:
        """Read the limits. Raises `DataError` unless each is a positive number."""
        values = {}
        for field in fields(cls):
            variable = f"MSVI_{field.name.upper()}"
            if text := environment.get(variable):
                values[field.name] = _parse_positive(variable, text, field.type is int)
        return cls(**values)  # type: ignore[arg-type]

    @property
    def idle_description(self) -> str:
        """The idle time in words, such as '2 hours'."""
        in_hours = self.idle_minutes % 60 == 0
        count, unit = (
            (self.idle_minutes / 60, "hour") if in_hours else (self.idle_minutes, "minute")
        )
        return f"{count:g} {unit}{'' if count == 1 else 's'}"


def _parse_positive(variable: str, text: str, is_integer: bool) -> float:
    try:
        value = int(text) if is_integer else float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        kind = "integer" if is_integer else "number"
        raise DataError(f"{variable} must be a positive {kind}; got {text!r}.")
    return value
