"""Reports, records, settings and errors: data alone."""
