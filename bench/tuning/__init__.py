"""The stages that `run`, `measure` and `capacity` share: screening, confirmation and the run folder."""
