"""From a cohort to a risk model, its outcome ranking and its validation."""
