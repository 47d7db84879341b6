import numpy as np
import pandas as pd

from msvi_core.output.study_text import conclude_power, conclude_study


def test_study_conclusion_names_best_method_and_those_level_with_it():
    losses = {"cox": [1.0, 5.0, 9.0], "adaptive": [1.5, 5.6, 9.5], "forest_time": [3.0, 4.0, 9.0]}
    table = pd.DataFrame(losses).reset_index(names="replicate")
    assert conclude_study(table.melt("replicate", None, "method", "loss")) == (
        "“Cox regression” ranks best in this design, with a mean loss of 5.00 over the three"
        " transitions. Within two Monte Carlo errors of it: “Random forest, raw time”."
    )


def test_power_conclusion_separates_adequate_transitions():
    power = pd.DataFrame({"target": ["ICU", "Death", "Home"], "power": [0.8, 0.3, np.nan]})
    assert conclude_power(power.assign(origin="Ward", hazard_ratio=1.5)) == (
        "A hazard ratio of 1.5 was shown as clear at least four times in five for Ward → ICU. For"
        " Ward → Death, no evidence does not rule out an effect of that size."
    )
