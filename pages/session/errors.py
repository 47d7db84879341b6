"""Unexpected exceptions, reported to the user and to the log without any patient's values."""

import logging
import traceback

from msvi_core.errors import DataError, WorkerError


class InternalError(DataError):
    """A failure that the user's data and choices did not cause, so a retry may succeed."""


def convert_exception(error: Exception) -> DataError:
    """Return `error` as an error that is safe to display and to keep.

    A `DataError` loses its traceback and context, whose frames hold tables. Any other exception is
    logged by type and stack only, because its message may quote a cell.
    """
    if isinstance(error, DataError):
        error.__context__ = error.__cause__ = None
        return error.with_traceback(None)
    if isinstance(error, WorkerError):
        return InternalError(str(error))
    if isinstance(error, MemoryError):
        return InternalError("This computer ran out of memory. Try fewer variables.")
    type_name, stack = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger(__name__).error("%s at:\n%s", type_name, stack)
    return InternalError(
        f"This step failed with an internal error ({type_name}). Your data and choices are kept;"
        " the server's log shows where it happened."
    )
