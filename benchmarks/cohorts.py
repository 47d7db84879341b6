"""Synthetic uploads of any size, made like the example."""

import numpy as np
import pandas as pd

import msvi_core as msvi
from msvi_core.samples import EXAMPLE
from msvi_core.study.synthetic_covid import simulate_covid_table


def simulate_upload(
    patients: int, extra_variables: int = 0, seed: int = 1
) -> tuple[pd.DataFrame, msvi.Mapping]:
    """The example's 41 variables and five transitions from another seed, and columns of noise."""
    noise = np.random.default_rng([seed, 1]).standard_normal((patients, extra_variables))
    extra = pd.DataFrame(noise.round(3)).add_prefix("gene_")
    mapping = EXAMPLE.mapping.replace(variables=[*EXAMPLE.mapping.variables, *extra])
    return simulate_covid_table(patients, seed).join(extra), mapping
