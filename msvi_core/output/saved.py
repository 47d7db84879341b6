"""analysis.json: every choice that is needed, besides the data, to repeat an analysis."""

import hashlib
import json
import platform
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any, Self, TypeVar

from pydantic import Field

import msvi_core
from msvi_core.data.cohort import Cohort
from msvi_core.data.mapping import Mapping
from msvi_core.errors import DataError
from msvi_core.methods.cox import CoxOptions
from msvi_core.methods.risk.outcome import OutcomeMeasure
from msvi_core.pipeline import InputFile, SavedFile, Upload, load_cohort, restore_inputs
from msvi_core.result import Result
from msvi_core.risk.analysis import RiskAnalysis
from msvi_core.schema import Schema, parse_saved_json, strip_format_key
from msvi_core.settings import Settings
from msvi_core.text import format_list

__all__ = [
    "FORMAT",
    "RiskOptions",
    "SavedAnalysis",
    "Table1Options",
    "Upload",
    "hash_result_tables",
]

FORMAT = 2

_SavedT = TypeVar("_SavedT", bound="SavedAnalysis")
_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "lifelines")
_get_library_version = cache(version)  # Each look-up reads the disk.


def get_installed_versions() -> dict[str, str]:
    """Return the version of msvi, Python and each library that the numbers depend on."""
    versions = {"msvi": msvi_core.__version__, "Python": platform.python_version()}
    return versions | {library: _get_library_version(library) for library in _LIBRARIES}


class Table1Options(Schema):
    """The rows and columns of the baseline table.

    Parameters
    ----------
    variables : sequence of str, optional
        The rows, in order. By default: age, sex, the confounders and the leading variables.
    group_by : str, optional
        The variable whose levels are the columns. By default, how follow-up ended.
    """

    variables: tuple[str, ...] | None = Field(
        default=None,
        title="Rows",
        description="The variables to describe. Default: age, sex and the leading variables.",
    )
    group_by: str | None = Field(
        default=None,
        title="Columns",
        description="A variable whose levels are the columns. Default: how follow-up ended.",
    )


class RiskOptions(Schema):
    """The outcome whose risk is ranked, and how that risk is validated.

    Parameters
    ----------
    outcome : str, optional
        A state. By default, the risk model's default outcome.
    horizon : float, optional
        The time by which it is entered.
    outcome_measure : {"risk", "time"}
        The probability of entering the state, or the time spent in it.
    cross_validate : bool
        Whether to validate the risks in five folds.
    validate_by : str, optional
        A variable whose levels are held out in turn instead; implies validation.
    score : str, optional
        A numeric variable whose AUC is compared with the model's; implies validation.
    """

    outcome: str | None = Field(
        default=None, title="Outcome", description="The state whose risk is ranked, such as Death."
    )
    horizon: float | None = Field(
        default=None,
        gt=0,
        allow_inf_nan=False,
        title="Horizon",
        description="The time by which the outcome is counted, such as 28.",
    )
    outcome_measure: OutcomeMeasure = Field(
        default="risk",
        title="Measure",
        description="The probability of entering the state, or the time spent in it.",
    )
    cross_validate: bool = Field(
        default=False, title="Cross-validate", description="Validate the risks in five folds."
    )
    validate_by: str | None = Field(
        default=None,
        title="Hold out",
        description="Validate with each level of this variable, such as hospital, held out.",
    )
    score: str | None = Field(
        default=None,
        title="Existing score",
        description="Validate, and compare the model's AUC with this variable's.",
    )

    @classmethod
    def from_risk_analysis(cls, risk: RiskAnalysis) -> Self:
        """Return the options that repeat `risk`, except a validation on a second cohort."""
        outcome, validation = risk.outcome, risk.validation
        options = cls(
            outcome=outcome.state, horizon=outcome.horizon, outcome_measure=outcome.measure
        )
        if validation is None or validation.design == "external":
            return options
        return options.replace(
            cross_validate=True, validate_by=validation.by, score=validation.score
        )


class SavedAnalysis(Schema):
    """The choices behind a result. It names files, columns and states, but no patient.

    Parameters
    ----------
    file : SavedFile, optional
        The first file; None if the table was made in memory.
    other_files : sequence of SavedFile
        Further files, stacked or joined.
    second_file : SavedFile, optional
        A file of more variables, joined by the mapping's patient id.
    second_id : str, optional
        The id column of `second_file`, if its name differs.
    mapping : Mapping
    settings : Settings
    table1 : Table1Options
    table2 : CoxOptions
    risk : RiskOptions
    censoring_confirmed : bool
        Whether the user confirmed that censored patients were not discharged.
    versions : dict
        The software that ran the analysis.
    tables_sha256 : str, optional
        The `hash_result_tables` of the result.
    """

    file: SavedFile | None = None
    other_files: tuple[SavedFile, ...] = ()
    second_file: SavedFile | None = None
    second_id: str | None = None
    mapping: Mapping
    settings: Settings = Settings()
    table1: Table1Options = Table1Options()
    table2: CoxOptions = CoxOptions()
    risk: RiskOptions = RiskOptions()
    censoring_confirmed: bool = False
    versions: dict[str, str] = Field(default_factory=get_installed_versions)
    tables_sha256: str | None = None

    @classmethod
    def from_inputs(cls, files: Sequence[InputFile], mapping: Mapping, **fields: Any) -> Self:
        """Return the record of an analysis of `files` under `mapping`, with other `fields`."""
        saved_files = [file.to_saved() for file in files]
        if len(saved_files) > 1 and saved_files[-1].reading.role == "variables":
            second = saved_files.pop()
            reading = second.reading.replace(role=None, join_id=None)
            fields |= {"second_file": second.replace(reading=reading)}
            fields |= {"second_id": second.reading.join_id}
        first = saved_files[0] if saved_files else None
        return cls(file=first, other_files=saved_files[1:], mapping=mapping, **fields)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Parse an analysis.json of this or any earlier release.

        Raises
        ------
        DataError
            If `text` is not a saved analysis, or has a newer format.
        """
        values = parse_saved_json(text, "analysis")
        if not isinstance(values, dict) or "format" not in values or "layout" in values:
            raise DataError(
                "This is not a saved analysis. Choose the analysis.json that came with the results;"
                " a saved mapping is another kind of file."
            )
        saved = cls.from_dict(strip_format_key(values, FORMAT, "analysis"))
        return _migrate_format_1(saved) if values["format"] == 1 else saved

    def to_json(self) -> str:
        """Return the text of analysis.json."""
        values = {"format": FORMAT} | self.to_dict() | {"mapping": self.mapping.to_dict()}
        return json.dumps(values, indent=2, ensure_ascii=False) + "\n"

    @property
    def files(self) -> tuple[SavedFile, ...]:
        """Every file with its reading options, as `pipeline.restore_inputs` takes them."""
        files = [*filter(None, [self.file]), *self.other_files]
        if second := self.second_file:
            reading = second.reading.replace(role="variables", join_id=self.second_id)
            files.append(second.replace(reading=reading))
        return tuple(files)

    def cohort(self, *uploads: Upload) -> Cohort:
        """Read, combine and map `uploads` with the saved choices.

        Raises
        ------
        DataError
            If a file of the saved analysis is not given, or the mapping does not fit the data.
        """
        return load_cohort(restore_inputs(self.files, uploads), self.mapping)

    def differences(self, *uploads: Upload) -> list[str]:
        """Return sentences on why `uploads`, on this installation, may give other tables."""
        saved_hashes = {file.sha256 for file in self.files}
        saved_names = format_list(file.name for file in self.files)
        sentences = [
            f"The data differ: {upload.name} is not a file that was analysed ({saved_names})."
            for upload in uploads
            if saved_hashes and upload.sha256 not in saved_hashes
        ]
        if len(uploads) < len(self.files):
            sentences.append(f"The data differ: the analysis had more files ({saved_names}).")
        changed = [
            f"{name} {installed} (saved with {self.versions[name]})"
            for name, installed in get_installed_versions().items()
            if self.versions.get(name, installed) != installed
        ]
        if changed:
            sentences.append(
                f"The software differs, so numbers may too: {format_list(changed, 9)}."
            )
        return sentences

    def reproduced_by(self, result: Result) -> bool:
        """Return whether the ranking and verdicts of `result` are those that were saved."""
        return self.tables_sha256 == hash_result_tables(result)


def hash_result_tables(result: Result) -> str:
    """Return the SHA-256 of the ranking and verdicts, to six digits; processors differ beyond."""
    tables = (
        result.importance[["origin", "target", "variable", "rank", "importance", "evidence"]],
        result.transitions[["origin", "target", "at_risk", "events", "concordance", "verdict"]],
    )
    text = "".join(t.to_csv(index=False, float_format="%.6g", lineterminator="\n") for t in tables)
    return hashlib.sha256(text.encode()).hexdigest()


def _migrate_format_1(saved: _SavedT) -> _SavedT:
    """Keep the first file to one table: format 1 never combined the sheets of a workbook."""
    if saved.file is None:
        return saved
    return saved.replace(file=saved.file.replace(reading=saved.file.reading.replace(role="main")))
