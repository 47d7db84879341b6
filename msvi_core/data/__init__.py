"""From a file to a cohort. Only this package knows file formats and layouts."""
