"""Cohorts of known truth, and how well each method ranks them."""

from msvi_core.study.cohorts import Simulation, simulate
from msvi_core.study.design import PAPER_SETTINGS, Design
from msvi_core.study.loss import compute_mean_losses, compute_ranking_loss, loss_table
from msvi_core.study.methods import METHODS, Method
from msvi_core.study.power_analysis import power
from msvi_core.study.runner import run_study

__all__ = [
    "METHODS",
    "PAPER_SETTINGS",
    "Design",
    "Method",
    "Simulation",
    "compute_mean_losses",
    "compute_ranking_loss",
    "loss_table",
    "power",
    "run_study",
    "simulate",
]
