"""The variables by which a page can split the patients."""

from msvi_core import Cohort
from msvi_core.methods.subgroups import list_subgroup_variables
from msvi_core.output.labels import Labels
from pages.components.connection import get_workspace
from pages.components.steps import Keyed


def get_subgroup_options(cohort: Keyed[Cohort]) -> dict[str, str]:
    """Return the label of each variable that can define subgroups, by its name."""
    names = get_workspace().get_or_compute(
        "subgroup variables", cohort.key, lambda: list_subgroup_variables(cohort.value)
    )
    labels = Labels(cohort.value.labels)
    return {name: labels.get_label(name) for name in names}
