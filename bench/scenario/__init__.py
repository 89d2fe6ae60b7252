"""The scenario schema, model sources, and what a model says of its inputs."""
