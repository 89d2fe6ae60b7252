"""The scenario schema, model sources and input data."""
