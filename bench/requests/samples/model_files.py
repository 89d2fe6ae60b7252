"""The files that describe a model, beside it on disk or in its repository on the Hub."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.requests.samples.rows import open_text
from bench.scenario.loader import Source
from bench.scenario.sources import folder_of, open_source

CONFIG, PREPROCESSOR, PROCESSOR = "config.json", "preprocessor_config.json", "processor_config.json"
TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
WORD_PIECES, VOCABULARY = "vocab.txt", "vocab.json"
ALL = (CONFIG, PREPROCESSOR, PROCESSOR, TOKENIZER, TOKENIZER_CONFIG, WORD_PIECES, VOCABULARY)


@dataclass(frozen=True)
class ModelFiles:
    source: Source
    offline: bool
    progress: Progress

    def find(self, name: str) -> Path | None:
        scenario = self.source.scenario
        own = next(iter(scenario.models.values()), scenario)
        home, is_file = self.source.origin.folder, not own.is_checkpoint
        return folder_of(own.model, is_file, own.revision, home, self.offline, self.progress).beside(name)

    def find_beside(self, location: str, name: str) -> Path | None:
        """Find a file in the folder of one that the scenario names."""
        return folder_of(location, True, None, self.source.origin.folder, self.offline, self.progress).find(name)

    def fetch(self, location: str) -> Path:
        return open_source(location, None, self.source.origin.folder, self.offline, self.progress)(None)

    def settings(self, name: str) -> dict[str, Any]:
        path = self.find(name)
        return read_json(path) if path else {}

    def tokenizer(self) -> Path | None:
        named = self.source.scenario.tokenizer
        return self.fetch(named) if named else self.find(TOKENIZER) or self.find(WORD_PIECES)


def read_json(path: Path) -> dict[str, Any]:
    with open_text(path) as file:
        try:
            found = json.load(file)
        except (json.JSONDecodeError, RecursionError) as error:
            found = error
    if not isinstance(found, dict):
        raise BenchError("bad_data", f"{path} is not a JSON object ({str(found)[:80]}). Copy or download it again.")
    return found
