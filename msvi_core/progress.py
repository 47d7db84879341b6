"""Progress reporting and cancellation for long computations."""

from collections.abc import Callable

Progress = Callable[[float, str], None]
"""Callback `progress(fraction, message)`, with `fraction` in [0, 1]. Raise `Cancelled` to abort."""


def ignore_progress(fraction: float, message: str) -> None:
    """Discard a progress report. This is the default callback."""


def make_step_callback(
    progress: Progress, step_index: int, step_count: int, label: str = ""
) -> Progress:
    """Return a callback that maps the progress of one of `step_count` equal steps to `progress`.

    `step_index` counts from 0, and `label` is prefixed to each message.
    """

    def report_progress(fraction: float, message: str) -> None:
        progress((step_index + fraction) / step_count, ": ".join(filter(None, (label, message))))

    return report_progress
