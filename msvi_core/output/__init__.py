"""The presentation of results: sentences, charts, tables and files."""
