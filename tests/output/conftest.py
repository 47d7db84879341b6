import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.output.exports import Analysis, export_all
from msvi_core.output.saved import SavedAnalysis, Upload


@pytest.fixture(scope="session")
def analysis():
    """A synthetic cohort with known effects, whose names contain HTML, Markdown and formulas.

    "=1+1" raises the first transition and lowers the second; the third is too rare to rank.
    """
    rng, row_count = np.random.default_rng(0), 700
    predictor, is_exposed = rng.normal(size=row_count), rng.random(row_count) < 0.4
    hazards = [np.exp(predictor + 1.2 * is_exposed), np.exp(-predictor), np.full(row_count, 0.02)]
    times = rng.exponential(size=(3, row_count)) / hazards
    first_exit = times.argmin(axis=0)
    table = pd.DataFrame(
        {
            "id": [f"SECRET{index:04}" for index in range(row_count)],
            **{
                f"t{index}": np.where(first_exit == index, times[index].round(4) + 0.01, np.nan)
                for index in range(3)
            },
            "=1+1": predictor.round(2),
            "</script><script>window.ran=1</script>": np.where(is_exposed, "@SUM(1)", "<i>y</i>"),
            "![a](b) bell\x07 %{x}": rng.normal(size=row_count).round(2),
            "job": ["SECRET astronaut"] * 3 + list(rng.choice(["cook", "clerk"], row_count - 3)),
            "correlate": (predictor + rng.normal(scale=0.4, size=row_count)).round(2),
            "constant": 1,
        }
    )
    table.loc[5, ["t0", "t1", "t2"]] = -1.0
    names = ["=2+2 [a]/b: a state with a very long name", "<a href='//x'>y</a>", "-rare\x1b"]
    mapping = msvi.Mapping(
        layout="patients",
        id="id",
        first_state="<b>x</b>",
        states=[{"name": name, "time": f"t{k}", "final": True} for k, name in enumerate(names)],
        variables=list(table.columns[4:]),
    )
    upload = Upload("<img src=x>.parquet", table.to_parquet())
    saved = SavedAnalysis(file=upload.saved(), mapping=mapping)
    cohort = saved.cohort(upload)
    return Analysis(cohort, msvi.analyse(cohort), saved)


@pytest.fixture(scope="session")
def exported_files(analysis):
    return export_all(analysis)
