"""Sections of the pages, named `<page>_<section>`."""
