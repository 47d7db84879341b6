"""The sample cohorts that ship with msvi; sample_data/README.md describes them."""

from dataclasses import dataclass
from pathlib import Path

from msvi_core.app_directory import APP_DIRECTORY
from msvi_core.data.mapping import Mapping

_SAMPLE_DIRECTORY = APP_DIRECTORY / "sample_data"


@dataclass(frozen=True)
class Sample:
    """A sample cohort.

    Attributes
    ----------
    title, description : str
        Its name and summary in the dashboard.
    path : Path
        Its main file, beside which the mapping is saved.
    other_paths : tuple of Path
        The files that are joined to it.
    """

    title: str
    description: str
    path: Path
    other_paths: tuple[Path, ...] = ()

    @property
    def paths(self) -> list[Path]:
        """All of its files, as `read_tables` takes them."""
        return [self.path, *self.other_paths]

    @property
    def mapping(self) -> Mapping:
        """The saved mapping of its columns to states and times."""
        return Mapping.from_json(self.path.with_suffix(".mapping.json").read_bytes())


SAMPLES: dict[str, Sample] = {
    "covid": Sample(
        "Synthetic COVID-like cohort",
        "2,943 simulated patients, one row each: ward, ICU, death and discharge, with 41 variables"
        " from admission whose true effects are known.",
        _SAMPLE_DIRECTORY / "synthetic_covid.csv",
    ),
    "transfers": Sample(
        "Synthetic bed-transfer log",
        "1,500 simulated patients, one row per move: timestamps, returns to the ward, readmission"
        " to ICU and an early-warning score that changes.",
        _SAMPLE_DIRECTORY / "synthetic_transfers.xlsx",
    ),
    "extract": Sample(
        "Synthetic extract of three tables",
        "1,200 simulated admissions as a hospital exports them: transfers, admissions and timed"
        " laboratory results, joined by their id.",
        _SAMPLE_DIRECTORY / "synthetic_extract_transfers.csv",
        (
            _SAMPLE_DIRECTORY / "synthetic_extract_admissions.csv",
            _SAMPLE_DIRECTORY / "synthetic_extract_labs.csv",
        ),
    ),
    "ventilation": Sample(
        "Ventilation in intensive care (SIR-3)",
        "747 real patients, one row per stay, going on and off ventilation. From Beyersmann et al."
        " 2006, through the R package etm.",
        _SAMPLE_DIRECTORY / "sir_cont.csv",
    ),
}

EXAMPLE = SAMPLES["covid"]

TEMPLATE = _SAMPLE_DIRECTORY / "template.csv"
"""A few synthetic rows in the simplest layout, for users to replace with their own."""
