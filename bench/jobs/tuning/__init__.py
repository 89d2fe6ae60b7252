"""The stages that `run`, `measure` and `capacity` share."""
