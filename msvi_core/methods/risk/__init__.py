"""Absolute risk: the transitions' hazard models, composed into state probabilities."""
