"""What a scenario gives its calls beside their inputs: the outputs that they ask for, and their RunOptions."""

from collections.abc import Collection
from pathlib import Path

from bench.core.errors import suggest
from bench.core.options import entry_text
from bench.core.request import CallOptions
from bench.scenario.document import KeyPath
from bench.scenario.loader import Source
from bench.scenario.model import Model
from bench.scenario.schema import CallKeys, Scenario


def options_of_sample(scenario: Scenario, sample: str) -> CallOptions:
    """`sample` is its name, which is empty for generated inputs."""
    keys = scenario.sample_calls.get(Path(sample).name, scenario)
    run_options = {
        key: entry_text(value) if isinstance(value, bool) else str(value) for key, value in keys.run_options.items()
    }
    return CallOptions(outputs=tuple(keys.outputs), run_options=run_options)


def check_calls(source: Source, model: Model, samples: Collection[str]) -> None:
    """`samples` are the names of those that were read."""
    scenario, outputs = source.scenario, [entry.name for entry in model.outputs]
    sections: dict[KeyPath, CallKeys] = {("sample_calls", name): own for name, own in scenario.sample_calls.items()}
    for path, keys in {(): scenario, **sections}.items():
        for name in (name for name in keys.outputs if name not in outputs):
            raise source.origin.error((*path, "outputs"), f"the model has no output '{name}'. {suggest(name, outputs)}")
    files = [Path(sample).name for sample in samples]
    for name in (name for name in scenario.sample_calls if name not in files and not scenario.max_samples):
        raise source.origin.error(("sample_calls", name), f"no such sample was read. {suggest(name, files[:8])}")
