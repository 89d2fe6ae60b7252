"""Worker handles, races, statistics and output checks."""
