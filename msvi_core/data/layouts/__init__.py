"""One module a layout. Each turns rows into `Paths`, from which the stays are cut."""
