"""An id for each admission, in a log that has only the patient's id."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from msvi_core.data.audit_log import AuditLog
from msvi_core.data.layouts.paths import Paths, find_last_marked, mark_run_starts
from msvi_core.data.mapping import Mapping
from msvi_core.data.parsing.cells import Mask
from msvi_core.data.row_selection import select_analysis_rows
from msvi_core.data.table import Table


def assign_admission_ids(
    source: Table, mapping: Mapping, build_paths: Callable[[Table, Mapping, AuditLog], Paths]
) -> tuple[Table, Mask]:
    """Return `source` with " #2", " #3", ... appended to the id on the rows of readmissions.

    `build_paths` is the layout's builder, which decides where an admission ends. A patient whose
    rows it cannot order keeps one id, so that the final build excludes and reports them. The
    second result is `AuditLog.precedes_readmission`.
    """
    # Eligibility is judged for each admission, so it waits for the final build.
    mapping = mapping.replace(filters=[f for f in mapping.filters if f.scope == "rows"])
    audit = AuditLog(source, mapping)
    paths = build_paths(select_analysis_rows(source, mapping, audit), mapping, audit)
    patient = audit.source_patient
    admission = np.zeros(len(patient), np.intp)
    admission[audit.source_rows] = paths.row_admission

    # A duplicate, filtered or censoring row belongs to the admission of the row before it.
    time = source.get_timestamps(str(mapping.time or mapping.start or mapping.stop))
    order = np.lexsort((admission == 0, time, patient))
    is_known = mark_run_starts(patient[order]) | (admission[order] > 0)
    admission[order] = admission[order][find_last_marked(is_known)]

    ids = pd.Series(audit.ids[patient], dtype="string").where(audit.id_cells.codes >= 0)
    suffixes = (" #" + pd.Series(admission).astype("string")).where(admission > 1, "")
    admission_counts = np.zeros(len(audit.ids), np.intp)
    np.maximum.at(admission_counts, patient, admission)
    precedes_readmission = np.maximum(admission, 1) < admission_counts[patient]
    return source.replace_column(str(mapping.id), ids + suffixes), precedes_readmission
