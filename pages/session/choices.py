"""Everything that the user has chosen about the data. Widgets edit it; undo restores it."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from msvi_core import CoxOptions, Mapping, Reading, Settings
from msvi_core.data.mapping import Layout
from msvi_core.output.saved import SavedAnalysis, Table1Options
from msvi_core.pipeline import InputFile, Upload, list_absent_files, restore_inputs
from msvi_core.settings import TUNING_PARAMETERS
from pages.session.mapping_draft import MappingDraft
from pages.session.schema_draft import FieldValues, SchemaDraft, drop_empty_values

_MAX_STORED_DRAFTS = 20
_OUTPUT_OPTIONS = ("table1", "table2")
"""The fields that `Choices` and `SavedAnalysis` share; all name columns or states."""
_SETTINGS_THAT_NAME_COLUMNS = ("strata", "groups", "adjust_for")


@dataclass
class FileChoice:
    """An uploaded file and how to read it."""

    upload: Upload
    reading: SchemaDraft[Reading] = field(default_factory=lambda: SchemaDraft(Reading))

    def to_input_file(self) -> InputFile:
        """Return the pipeline's input. Raises `DataError` if the reading is invalid."""
        return InputFile(self.upload, self.reading.build_schema())


class StoredDraft(NamedTuple):
    """An edited mapping that is not in use, with the choices that depend on its columns."""

    draft: MappingDraft
    settings: FieldValues
    saved_analysis: SavedAnalysis | None
    output_options: dict[str, FieldValues] | None = None
    """The values of each of `_OUTPUT_OPTIONS`."""


@dataclass
class Choices:
    """The inputs of an analysis."""

    files: list[FileChoice] = field(default_factory=list)
    draft: MappingDraft | None = None
    """None until a mapping has been suggested or loaded."""
    files_key: object = None
    """Identifies the files and readings of the table that was last read."""
    layout: Layout | None = None
    """The layout that the next suggestion must have; None leaves it to the suggestion."""
    settings: SchemaDraft[Settings] = field(default_factory=lambda: SchemaDraft(Settings))
    table1: SchemaDraft[Table1Options] = field(default_factory=lambda: SchemaDraft(Table1Options))
    table2: SchemaDraft[CoxOptions] = field(default_factory=lambda: SchemaDraft(CoxOptions))
    last_confounders: list[str] = field(default_factory=list)
    """What `adjust_for` held when the user switched to all other variables."""
    censoring_confirmed: bool = False
    saved_analysis: SavedAnalysis | None = None
    """The saved analysis that is being repeated."""
    stored_drafts: list[StoredDraft] = field(default_factory=list)
    """Oldest first. One comes back when its table or its layout does."""

    @property
    def file_names(self) -> list[str]:
        """The names of the uploaded files."""
        return [file.upload.name for file in self.files]

    def copy_choices(self) -> Self:
        """Return an independent copy that shares the uploads' bytes."""
        return deepcopy(self, {id(file.upload): file.upload for file in self.files})

    def replace_files(self, uploads: Sequence[Upload]) -> None:
        """Use `uploads` in place of the files, keeping the corrections of types and missing codes.

        A file with a known name keeps its whole reading. The draft stays until the new files have
        been read: see `reconcile_draft`.
        """
        previous, corrections = self.files, self.corrections
        if previous:
            self.censoring_confirmed = False
        self.layout, self.files = None, []
        new_files = []
        for upload in uploads:
            readings = [file.reading.values for file in previous if file.upload.name == upload.name]
            files = [
                FileChoice(upload, SchemaDraft(Reading, deepcopy(values)))
                for values in readings or [corrections]
            ]
            self.files += files
            new_files += [] if readings else files
        self._apply_saved_readings(new_files)

    def add_files(self, uploads: Sequence[Upload]) -> None:
        """Append `uploads` to the files."""
        added = [FileChoice(upload) for upload in uploads]
        self.files += added
        self._apply_saved_readings(added)

    def split_file(self, index: int, sheets: Sequence[str]) -> None:
        """Replace the file at `index` by one entry for each of its `sheets`."""
        file = self.files[index]
        self.files[index : index + 1] = [
            FileChoice(file.upload, SchemaDraft(Reading, deepcopy(file.reading.values) | values))
            for values in ({"sheet": sheet, "role": None} for sheet in sheets)
        ]

    @property
    def corrections(self) -> FieldValues:
        """The `types` and `missing` codes of all files together; empty fields are left out."""
        merged = {
            name: {k: v for file in self.files for k, v in file.reading[name].items()}
            for name in ("types", "missing")
        }
        return {name: values for name, values in merged.items() if values}

    def add_corrections(self, mapping: Mapping, columns: Collection[str]) -> Mapping:
        """Return `mapping` with the files' corrections of `columns`, to carry to other exports."""
        # Beside a joined `age (labs)`, a correction of `age` may belong to either column.
        repeated = {column.rpartition(" (")[0] for column in columns}
        changes = {
            name: {k: v for k, v in values.items() if k in columns and k not in repeated}
            | getattr(mapping, name)
            for name, values in self.corrections.items()
        }
        return mapping.replace(**changes) if changes else mapping

    @property
    def absent_file_names(self) -> list[str]:
        """The files that the saved analysis needs beside those uploaded for it."""
        saved_files = self.saved_analysis.files if self.saved_analysis else ()
        uploads = [file.upload for file in self.files]
        is_related = any(
            saved.sha256 == upload.sha256 or saved.name == upload.name
            for saved in saved_files
            for upload in uploads
        )
        is_unused = self.draft is not None and self.draft.files_key is None
        return list_absent_files(saved_files, uploads) if is_related or is_unused else []

    def open_sample(self, uploads: Sequence[Upload], mapping: Mapping) -> None:
        """Use a sample or a simulated cohort, which comes with its `mapping`."""
        self._store_draft()
        self.files = [FileChoice(upload) for upload in uploads]
        self.draft = MappingDraft.from_mapping(mapping, "This mapping came with the data.", True)
        self.layout, self.censoring_confirmed = None, False

    def load_analysis(self, saved: SavedAnalysis) -> None:
        """Take every choice from `saved`, before or after its files are uploaded."""
        self._store_draft()
        self.saved_analysis, self.censoring_confirmed = saved, saved.censoring_confirmed
        self.settings.values = saved.settings.to_dict()
        for name in _OUTPUT_OPTIONS:
            getattr(self, name).values = getattr(saved, name).to_dict()
        self.draft = MappingDraft.from_mapping(
            saved.mapping, "This mapping comes from the saved analysis."
        )
        self._apply_saved_readings(self.files)

    def replace_draft(self, draft: MappingDraft | None) -> list[str]:
        """Use `draft` for the present table, whether or not it fits; None asks for a new one.

        Returns sentences on the variables that the table lacks.
        """
        previous, self.draft, self.layout = self.draft, draft, None
        return draft.bind_table(previous.files_key, previous.columns) if draft and previous else []

    def start_draft(self, draft: MappingDraft) -> None:
        """Use the suggested `draft`; after a change of layout, with the choices that apply."""
        if self.layout and self.stored_drafts:
            draft.copy_applicable_choices(self.stored_drafts[-1].draft)
        self.draft = draft

    def change_layout(self, layout: Layout) -> None:
        """Return to the last draft of `layout` for this table, or ask for a suggestion."""
        assert self.draft
        files_key = self.draft.files_key
        self._push_draft(StoredDraft(self.draft, {}, None))
        self.draft, self.layout = None, layout
        for index, stored in reversed(list(enumerate(self.stored_drafts))):
            if (stored.draft.files_key, stored.draft.values["layout"]) == (files_key, layout):
                self._restore_draft(index)
                return

    def reconcile_draft(self, files_key: object, columns: Collection[str]) -> list[str]:
        """Choose the draft for a table that has been read, and return sentences for the user.

        An edited draft stays if the table has its columns. Otherwise it is stored, and the latest
        stored draft that fits returns. If there is none, `draft` becomes None.
        """
        draft, previous_key, self.files_key = self.draft, self.files_key, files_key
        if (draft.files_key if draft else previous_key) == files_key:
            return []
        if draft:
            is_fresh_sample = draft.files_key is None and not draft.is_edited
            if is_fresh_sample or (draft.is_edited and draft.is_applicable(columns)):
                changes = draft.bind_table(files_key, columns)
                return ["Your mapping is kept.", *changes] if changes else []
            if not draft.is_applicable(columns):
                self._store_draft()
        self.draft = self.layout = None
        for index, stored in reversed(list(enumerate(self.stored_drafts))):
            if stored.draft.is_edited and stored.draft.is_applicable(columns):
                self._restore_draft(index)
                changes = stored.draft.bind_table(files_key, columns)
                return ["Your earlier mapping of these columns is back.", *changes]
        if not draft or not draft.is_edited:
            return []
        return [
            "The mapping names columns that this table lacks, so a new one is suggested. Yours"
            " returns with a table that fits it."
        ]

    def build_settings(self) -> Settings:
        """Return the settings that the learner takes; the others are kept for later.

        Raises `DataError` if a value is invalid.
        """
        values = drop_empty_values(self.settings.values)
        learner = self.settings["learner"]
        unused = [name for name, learners in TUNING_PARAMETERS.items() if learner not in learners]
        unused += ["risk_index", "measure"] if learner == "adaptive" else ["adjust_for"]
        return Settings(**{name: value for name, value in values.items() if name not in unused})

    def _store_draft(self) -> None:
        """Take the draft out of use, with the settings and saved analysis that belong to it."""
        values = self.settings.values
        settings = {
            name: values.pop(name) for name in _SETTINGS_THAT_NAME_COLUMNS if name in values
        }
        output_options = {name: getattr(self, name).values for name in _OUTPUT_OPTIONS}
        for name in _OUTPUT_OPTIONS:
            getattr(self, name).values = {}
        if self.draft and self.draft.is_edited:
            self._push_draft(StoredDraft(self.draft, settings, self.saved_analysis, output_options))
        self.draft = self.saved_analysis = None
        self.last_confounders = []

    def _push_draft(self, stored: StoredDraft) -> None:
        self.stored_drafts = [*self.stored_drafts, stored][-_MAX_STORED_DRAFTS:]

    def _restore_draft(self, index: int) -> None:
        stored = self.stored_drafts.pop(index)
        self.draft = stored.draft
        self.settings.values |= stored.settings
        for name, values in (stored.output_options or {}).items():
            getattr(self, name).values = values
        self.saved_analysis = stored.saved_analysis or self.saved_analysis

    def _apply_saved_readings(self, new_files: Sequence[FileChoice]) -> None:
        """Put the files in the saved analysis's order, and give `new_files` its readings."""
        if self.saved_analysis is None or not new_files:
            return
        kept = [file for file in self.files if all(file is not new for new in new_files)]
        uploads = [file.upload for file in self.files]
        files: list[FileChoice] = []
        for restored in restore_inputs(self.saved_analysis.files, uploads, allow_absent=True):
            if not (existing := [file for file in kept if file.upload is restored.upload]):
                reading = SchemaDraft(Reading, restored.reading.to_dict())
                files.append(FileChoice(restored.upload, reading))
            elif all(file is not existing[0] for file in files):
                files += existing
        self.files = files
