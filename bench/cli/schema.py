from bench.cli.output import print_json


def schema() -> None:
    from bench.scenario.json_schema import json_schema
    from bench.scenario.providers import Registry

    print_json(json_schema(Registry().providers.values()))
