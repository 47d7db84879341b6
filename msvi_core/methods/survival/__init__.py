"""Risk sets and non-parametric estimators."""
