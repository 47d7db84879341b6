"""Messages and progress, written to standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from msvi_core.output.formatting import replace_control_characters
from msvi_core.progress import Progress

_LOG_INTERVAL_SECONDS = 5


def print_message(text: str) -> None:
    """Write `text` to standard error, without control characters that a terminal would obey."""
    tqdm.write(replace_control_characters(text), sys.stderr)


@contextmanager
def show_progress(title: str) -> Iterator[Progress]:
    """Yield a progress callback: a bar in a terminal, otherwise a log line every few seconds."""
    bar_format = title + " {percentage:3.0f}% |{bar:24}| {elapsed} {desc}"
    last_log_time = -float("inf")
    with tqdm(total=1.0, bar_format=bar_format, leave=False, disable=None, miniters=0) as bar:

        def report_progress(fraction: float, message: str) -> None:
            nonlocal last_log_time
            if not bar.disable:
                bar.set_description_str(replace_control_characters(message), refresh=False)
                bar.update(min(fraction, 1.0) - bar.n)
            elif time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
                last_log_time = time.monotonic()
                print_message(f"{title} {fraction:4.0%} {message}")

        yield report_progress
