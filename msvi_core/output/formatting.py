"""Formatting of numbers and users' text for sentences, charts and files."""

import math
import re
from collections.abc import Sequence

from msvi_core.settings import Settings
from msvi_core.text import format_list

MISSING_MARK = "–"

# Characters that XML (workbook, Word, SVG) cannot hold or that a terminal would interpret.
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def replace_control_characters(text: object) -> str:
    """Return `str(text)` with U+FFFD in place of each control character but tab and newline."""
    return _CONTROL_CHARACTERS.sub("\ufffd", str(text))


def format_number(value: float) -> str:
    """Format `value` to two decimals; with more below 0.1, and fewer from 10."""
    if math.isnan(value):
        return MISSING_MARK
    magnitude = abs(value)
    if magnitude >= 1e6 or 0 < magnitude < 0.1:
        return f"{value:#.2g}"
    return f"{value:,.{0 if magnitude >= 100 else 1 if magnitude >= 10 else 2}f}"


def format_estimate(value: float, low: float, high: float) -> str:
    """Format an estimate as '1.90 (1.52 to 2.31)', or as '1.90' if a limit is NaN."""
    if math.isnan(low) or math.isnan(high):
        return format_number(value)
    return f"{format_number(value)} ({format_number(low)} to {format_number(high)})"


def format_p_value(p_value: float) -> str:
    """Format `p_value` as medical journals do: '0.69', '0.048' or '<0.001'."""
    if p_value < 0.001:
        return "<0.001"
    return f"{p_value:.3f}" if p_value < 0.1 else f"{p_value:.2f}"


def describe_provenance(settings: Settings) -> str:
    """Return one line that names the method, adjustment, clock, strata and seed of `settings`."""
    adjustment, baseline = describe_confounders(settings.adjust_for), describe_time_scale(settings)
    return f"Method: {settings.label}; {adjustment}; {baseline}; seed {settings.seed}."


def describe_confounders(adjust_for: Sequence[str] | None) -> str:
    """Word a value of `Settings.adjust_for`, such as 'adjusted for age and sex'."""
    if adjust_for is None:
        return "adjusted for all other variables"
    return f"adjusted for {format_list(adjust_for, None)}" if adjust_for else "unadjusted"


def describe_time_scale(settings: Settings) -> str:
    """Word the clock and strata of `settings`, as in 'reset clock; stratified by hospital'."""
    strata = f"; stratified by {settings.strata}" if settings.strata else ""
    return f"{settings.clock} clock{strata}"
