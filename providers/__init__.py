"""The built-in execution providers, installed as `bench_providers`."""
