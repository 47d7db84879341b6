"""Variable labels and the units of measurement that they state."""

import re

_UNIT_PATTERN = re.compile(
    r"(?i)%|°\s?[CF]|(?:years?|yrs?|months?|weeks?|days?|hours?|hrs?|h|minutes?|min|seconds?|sec|s"
    r"|años|días|ans|jours|jahre|tage|[kmµ]?g|[cm]?m|[mdf]?l|lbs?|mm\s?hg|cm\s?h2o|kpa|bpm|points?)"
    r"|(?:[x×]?\s?10\S{1,4}|[kmµμunp]?(?:g|mol|eq|i?u|l|kat|osm)|mm|k|cells|beats|breaths|)"
    r"\s?/\s?(?:[mdµμu]?l|m\^?[2²]|mm[3³]|kg|min|h|hr|day|mol|g)(?:/[\w. ²]{1,9})?"
)
_TRAILING_BRACKETS = re.compile(r"(.*?\S)[\s,]*[(\[]([^()\[\]]+)[)\]]")


def parse_unit(text: str) -> str | None:
    """Return `text` without surrounding brackets if it is a unit such as mg/dL, else None."""
    text = text.strip(" ()[]")
    return text if _UNIT_PATTERN.fullmatch(text) else None


def split_labels(raw_labels: dict[str, str | None]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the labels and the units by column: "Age (years)" gives "Age" and "years"."""
    labels, units = {}, {}
    for name, raw_label in raw_labels.items():
        label = " ".join((raw_label or "").split())
        if (match := _TRAILING_BRACKETS.fullmatch(label)) and (unit := parse_unit(match[2])):
            label, units[name] = match[1], unit
        if label and label != name:
            labels[name] = label
    return labels, units
