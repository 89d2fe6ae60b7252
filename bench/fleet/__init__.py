"""Suites of scenarios, on this machine or over Dask."""
