"""The statistics, on stays and variables alone."""
