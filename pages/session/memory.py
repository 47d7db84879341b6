"""Measuring the memory that values hold."""

import sys
from types import FunctionType, ModuleType

import numpy as np
import pandas as pd

_SAMPLE_SIZE = 200


def estimate_bytes(value: object) -> int:
    """Estimate the memory held by `value` and by the containers and attributes that it reaches."""
    total, pending = 0, [value]
    visited: dict[int, object] = {}  # the reference keeps a temporary object's id from being reused
    while pending:
        item = pending.pop()
        if id(item) in visited or isinstance(item, type | ModuleType | FunctionType):
            continue
        visited[id(item)] = item
        if isinstance(item, pd.DataFrame | pd.Series):
            total += _estimate_table_bytes(pd.DataFrame(item))
        elif isinstance(item, np.ndarray):
            total += item.nbytes
        else:
            total += sys.getsizeof(item)
            if isinstance(item, dict):
                pending.extend(item.values())
            elif isinstance(item, list | tuple | set | frozenset):
                pending.extend(item)
            elif hasattr(item, "__dict__"):
                pending.append(vars(item))
    return total


def _estimate_table_bytes(table: pd.DataFrame) -> int:
    """Add the size of Python strings, from a sample of rows, to that of the arrays."""
    dtypes = table.dtypes
    is_plain = np.array([dtype.kind in "biufmM" for dtype in dtypes], dtype=bool)
    total = len(table) * sum(dtype.itemsize for dtype in dtypes[is_plain])
    for position in np.flatnonzero(~is_plain):
        column = table.iloc[:, position]
        if isinstance(column.dtype, pd.CategoricalDtype):
            total += column.cat.codes.nbytes
            column = column.cat.categories.to_series()
        sample = column.iloc[:: max(1, len(column) // _SAMPLE_SIZE)]
        total += sample.memory_usage(index=False, deep=True) * len(column) // max(1, len(sample))
    return int(total)
