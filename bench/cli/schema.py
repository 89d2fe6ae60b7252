from bench.cli.output import print_json


def schema() -> None:
    """Print the JSON Schema of a scenario, for editors."""
    from bench.runtimes.registry import Registry
    from bench.scenario.json_schema import json_schema

    print_json(json_schema(Registry().providers.values()))
