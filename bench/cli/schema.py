from bench.cli.output import print_json
from bench.scenario.json_schema import json_schema
from bench.scenario.providers import Registry


def schema() -> None:
    print_json(json_schema(Registry().providers.values()))
