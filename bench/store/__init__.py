"""Run folders, suites, and the records that are stored or printed as JSON."""
