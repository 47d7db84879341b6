"""The dashboard: one script a page, which renders and never computes."""
