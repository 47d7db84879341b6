"""One document model, and its renderers for HTML, Excel and Word."""
