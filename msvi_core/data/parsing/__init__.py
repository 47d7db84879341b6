"""Parsing of raw cells into numbers, dates and categories."""
