"""The models of `bench sweep --vary model=A,B,C`, and the scenario with each of them."""

import copy
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from bench.core.config import show
from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.core.secrets import public_name
from bench.scenario.addresses import address_of
from bench.scenario.fields import resolve_path
from bench.scenario.flags import Flags, read_source
from bench.scenario.loader import Origin, Source, source_of
from bench.scenario.model_folders import may_be_folder
from bench.scenario.sources import folder_of
from bench.search.job_spec import with_files

MODEL = "model"
# In a folder's list, a file with such a name is not the original, and so does not come first.
REDUCED = r"(?<![a-z])(u?int[248]|q[248]|bnb4|fp16|f16|bf16|quant|qint8|quint8|qdq|o[1-4])"


class ModelList:
    """The models that a sweep varies, by their names in its table. A sweep of other things has none."""

    def __init__(self, target: str | Path | Source | None, flags: Flags, progress: Progress) -> None:
        self._flags, self._progress = flags, progress
        typed = flags.vary.get(MODEL) or ()
        typed = [typed] if isinstance(typed, str | int | float) else typed
        if not (target or typed):
            raise BenchError("usage", "Name a scenario or a model, or give --vary model=A,B,C.")
        self.source = target if isinstance(target, Source) else read_source(target or show(typed[0]).strip(), flags)
        self._home = Path() if typed else self.source.origin.folder
        scenario = self.source.scenario
        if scenario.models and MODEL in scenario.vary:
            raise self.source.origin.error(("vary", MODEL), "this needs a scenario with one `model`, not `models`.")
        listed = [show(each).strip() for each in scenario.vary.get(MODEL, ()) if show(each).strip()]
        if not (scenario.vary or scenario.models or scenario.command):
            listed = self._files_in(scenario.model)
        elif len(listed) == 1:
            listed = self._files_in(listed[0]) or listed
        locations = [*dict.fromkeys(map(self._located, listed))]
        self.locations = dict(zip(_short_names(locations), locations, strict=True))

    def source_of(self, name: str) -> Source:
        """Return the scenario with this model in the place of its own."""
        location, own = self.locations[name], self.source.scenario
        written = {key: copy.deepcopy(value) for key, value in self.source.written.items() if key != "command"}
        if _repository(location) != _repository(own.model):
            written.pop("revision", None)
        written |= {
            "name": self.source.name,
            MODEL: location,
            "vary": {**written.get("vary", {}), MODEL: [*self.locations]},
        }
        source = source_of(written, Origin(base=self.source.origin.folder))
        is_typed = ("vary", MODEL) in self.source.origin.flagged
        if (MODEL,) in source.scenario.code and not (is_typed or self._flags.allow_code):
            problem = "this names code, which would run with your permissions. If you trust it, pass --allow-code."
            raise self.source.origin.error(("vary", MODEL), problem)
        return replace(with_files(source, self._flags.offline, self._progress), commit=self.source.commit)

    def _located(self, model: str) -> str:
        return model if "://" in model else str(resolve_path(model, self._home).absolute())

    def _files_in(self, model: str) -> list[str]:
        """List the ONNX files of a folder or a repository that has several, the original first."""
        scenario, (model, revision) = self.source.scenario, address_of(model)
        if scenario.generate or not may_be_folder(model, self._home):
            return []
        if _repository(model) == _repository(scenario.model):
            revision = scenario.revision or revision
        names = folder_of(model, False, revision, self._home, self._flags.offline, self._progress).onnx_files()
        names.sort(key=lambda name: (bool(re.search(REDUCED, name, re.IGNORECASE)), len(name), name))
        return [f"{model.rstrip('/')}/{name}" for name in names] if len(names) > 1 else []


def _repository(model: str) -> list[str] | None:
    return model.split("/")[:4] if model.startswith("hf://") else None


def _short_names(locations: list[str]) -> list[str]:
    """Name each by as many of the last parts of its path as it takes to tell them apart."""
    paths = [PurePosixPath(public_name(each).replace("\\", "/")).parts for each in locations]
    for count in range(1, max(map(len, paths), default=0) + 1):
        names = ["/".join(parts[-count:]) for parts in paths]
        if len({*names}) == len(names):
            return names
    return [f"{'/'.join(parts)} ({number})" for number, parts in enumerate(paths, 1)]
