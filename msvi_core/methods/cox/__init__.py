"""Cox models: crude and adjusted hazard ratios, as in a paper's Table 2."""

from msvi_core.methods.cox.options import CoxOptions
from msvi_core.methods.cox.tables import CAVEAT, CoxCompanion, cox_companion

__all__ = ["CAVEAT", "CoxCompanion", "CoxOptions", "cox_companion"]
