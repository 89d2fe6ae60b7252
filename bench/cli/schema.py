from bench.cli.output import print_json


def schema() -> None:
    from bench.runtimes.registry import Registry
    from bench.scenario.json_schema import json_schema

    print_json(json_schema(Registry().providers.values()))
