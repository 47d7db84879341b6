"""The Plotly figures of the dashboard and the report. Each has a title and a caption."""

from msvi_core.output.charts.effects import plot_effects, plot_time_effects
from msvi_core.output.charts.flow import plot_patient_flow, plot_strobe_chart
from msvi_core.output.charts.forest import plot_hazard_ratios, plot_subgroups
from msvi_core.output.charts.heat_maps import plot_importance_heat_map, plot_rank_comparison
from msvi_core.output.charts.pathways import (
    plot_incidence,
    plot_state_probabilities,
    plot_subgroup_probabilities,
)
from msvi_core.output.charts.ranking import plot_result_comparison, ranking_chart
from msvi_core.output.charts.state_diagram import plot_state_diagram
from msvi_core.output.charts.study import plot_losses, plot_power
from msvi_core.output.charts.style import CONFIG, read_download_script

__all__ = [
    "CONFIG",
    "plot_effects",
    "plot_hazard_ratios",
    "plot_importance_heat_map",
    "plot_incidence",
    "plot_losses",
    "plot_patient_flow",
    "plot_power",
    "plot_rank_comparison",
    "plot_result_comparison",
    "plot_state_diagram",
    "plot_state_probabilities",
    "plot_strobe_chart",
    "plot_subgroup_probabilities",
    "plot_subgroups",
    "plot_time_effects",
    "ranking_chart",
    "read_download_script",
]
