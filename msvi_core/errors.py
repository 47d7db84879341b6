"""Exceptions whose messages are written for the user."""

from typing import Any


class DataError(ValueError):
    """The file, mapping or settings cannot be used. The message gives the cause and the remedy.

    Parameters
    ----------
    message : str
        The message, naming Python parameters and JSON keys.
    labelled_message : str, optional
        The same message naming the dashboard's controls, if it differs.
    """

    _labelled_message: str | None = None

    def __init__(self, message: str, *, labelled_message: str | None = None) -> None:
        super().__init__(message)
        self._labelled_message = labelled_message

    @property
    def labelled_message(self) -> str:
        """The message as the dashboard shows it."""
        return self._labelled_message or str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross process boundaries, and subclasses have constructors of their own.
        return _restore_error, (type(self), self.args, vars(self))


class CensoredDischargeError(DataError):
    """Censoring looks like discharge, so state probabilities would be too high."""


class WorkerError(RuntimeError):
    """A worker process was killed, or the connection to the Dask scheduler was lost."""


class Cancelled(Exception):
    """Raised by a progress callback to abort the computation that called it."""


def _restore_error(
    error_type: type[DataError], arguments: tuple[Any, ...], attributes: dict[str, Any]
) -> DataError:
    error = error_type.__new__(error_type)
    error.args = arguments
    vars(error).update(attributes)
    return error
