"""All that a host needs for one task, with its files named by their content."""

import copy
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.core.disk import files_in, hash_of
from bench.core.progress import Progress
from bench.core.record import Record
from bench.core.secrets import public_name, public_scenario
from bench.jobs.tuning.run_folder import commit_of
from bench.model.prepared import read_models
from bench.requests.kinds import kind_of
from bench.requests.samples import model_files
from bench.requests.samples.dataset import data_files
from bench.requests.samples.files import Kind
from bench.requests.samples.labels import labels_file
from bench.requests.samples.model_files import ModelFiles
from bench.scenario.decoder_config import GENERATION_CONFIG
from bench.scenario.fields import resolve_path
from bench.scenario.flags import Flags
from bench.scenario.folders import is_model_folder
from bench.scenario.loader import Origin, Source, source_of
from bench.scenario.model import Model
from bench.scenario.schema import ModelKeys
from bench.search.job_spec import open_scenario
from bench.store.run import read_run
from bench.store.suite import Subject


class JobFiles(Record):
    shown: str
    """The target as the user named it."""
    runtimes: tuple[str, ...]
    files: dict[str, str]
    """A relative path to the hash of its content."""
    scenario: dict[str, Any] | None = None
    """The scenario, rewritten to use those paths. None for a run folder."""
    written: dict[str, Any] | None = None
    commit: str | None = None

    def opened(self, folder: Path) -> str | Source:
        """Return the run folder or the scenario, once its files lie in `folder`."""
        if self.scenario is None or self.written is None:
            return str(folder / Path(next(iter(self.files))).parts[0])
        source = source_of(self.scenario, Origin(Path(self.shown), base=folder))
        return replace(source, written=self.written, commit=self.commit)


class FileCollector:
    """Downloads, exports and a scenario's `command` happen here, once, so a host needs no network and no token."""

    def __init__(self, flags: Flags, progress: Progress) -> None:
        self._flags, self._progress = flags, progress
        self._files: dict[str, str] = {}
        self.paths: dict[str, Path] = {}
        """A hash to a file that has it."""

    def collect(self, target: Subject) -> JobFiles:
        self._files, shown = {}, public_name(target.path)
        if Path(target.path).is_dir() and not is_model_folder(Path(target.path)):
            run = read_run(target.path)
            run.require_result()
            self._add_all(run.run_dir.name, run.run_dir, [f for f in files_in(run.run_dir) if not f.is_symlink()])
            return JobFiles(shown=shown, runtimes=target.runtimes, files=self._files)
        source = open_scenario(target.path, self._flags, self._progress)
        scenario: dict[str, Any] = copy.deepcopy(source.written) | {"name": source.name}
        models = read_models(source, self._flags.offline, self._progress)
        kind = kind_of(source.scenario)
        kind.check_names(source, models)
        for name, model in models.items():
            section, home = _section(scenario, name if source.model_names else None)
            section |= {"command": None, "revision": None} | self._model(model, home)
        for owner, own in kind.sections(source, models).items():
            section, home = _section(scenario, owner)
            section |= self._data(own, home)
        if config := source.scenario.generate and source.scenario.generate.config:
            scenario["generate"]["config"] = sent = self._add(config, source)
            if (beside := config.with_name(GENERATION_CONFIG)).is_file():
                self._add_all(sent.rpartition("/")[0], beside.parent, [beside])
        self._relocate(scenario, source.scenario, source)
        for name, keys in source.scenario.models.items():
            self._relocate(scenario["models"][name], keys, source)
        files = JobFiles(shown=shown, runtimes=target.runtimes, files=self._files, scenario=scenario)
        return files.replace(written=public_scenario(source.written), commit=commit_of(source.origin.folder))

    def _model(self, model: Model, home: str) -> dict[str, str]:
        files = [model.path, *(model.path.parent / name for name in model.external)]
        self._add_all(f"model/{home}".rstrip("/"), model.path.parent, files)
        return {"model": f"model/{home}{model.path.name}"}

    def _data(self, source: Source, home: str) -> dict[str, Any]:
        """What describes the model is put beside it, where a host looks for it."""
        scenario, beside = source.scenario, ModelFiles(source, self._flags.offline, self._progress)
        found: dict[str, Any] = {}
        if scenario.data:
            listing, paths = data_files(source)
            files = [Path(os.path.normpath(f)) for path in paths for f in (files_in(path) if path.is_dir() else [path])]
            data = Path(os.path.normpath(scenario.data))
            # A file of labels names the samples by their folders too, so those keep their names.
            above = [listing.root / ".."]
            if labels := labels_file(source):
                above.append(labels.parent / "..")
            root = Path(os.path.commonpath([*map(os.path.normpath, above), *files]))
            self._add_all(f"data/{home}".rstrip("/"), root, [file for file in files if file.is_file()])
            found["data"] = f"data/{home}{data.relative_to(root).as_posix()}"
            needs_them = listing.kind is not Kind.TENSORS or scenario.labels
            for path in filter(None, map(beside.find, model_files.ALL if needs_them else ())):
                self._add_all(f"model/{home}".rstrip("/"), path.parent, [path])
        if scenario.tokenizer:
            found["tokenizer"] = self._add(beside.fetch(scenario.tokenizer), source)
        if labels := labels_file(source):
            found["labels"] = self._add(labels, source)
        if scenario.preprocess and (config := scenario.preprocess.config):
            own = scenario.preprocess.model_dump(mode="json", exclude_none=True)
            sent = self._add(beside.fetch(config), source)
            found["preprocess"] = own | {"config": sent}
            if model_config := beside.find_beside(config, model_files.CONFIG):
                self._add_all(sent.rpartition("/")[0], model_config.parent, [model_config])
        return found

    def _relocate(self, scenario: dict[str, Any], keys: ModelKeys, source: Source) -> None:
        """Send the files that single keys name, at the top of a scenario or in one of its `models`."""
        folder, mixes = source.origin.folder, scenario.get("workloads") or []
        sections = [scenario, *(mixes if isinstance(mixes, list) else [mixes])]
        specs = [(spec, "file") for section in sections for spec in (section.get("inputs") or {}).values()]
        specs += [(spec, "library") for spec in (scenario.get("providers") or {}).values()]
        for spec, key in specs:
            if spec.get(key):
                spec[key] = self._add(resolve_path(spec[key], folder), source)
        scenario["custom_ops"] = [self._add(library, source) for library in keys.custom_ops]
        if keys.accuracy and keys.accuracy.function:
            file, _, function = keys.accuracy.function.rpartition(":")
            scenario["accuracy"]["metric"] = f"{self._add(resolve_path(file, folder), source)}:{function}"

    def _add(self, file: Path, source: Source) -> str:
        if not file.is_file():
            raise source.origin.error((), f"there is no file {file}. Check the path.")
        name = f"files/{len(self._files)}"
        self._add_all(name, file.parent, [file])
        return f"{name}/{file.name}"

    def _add_all(self, prefix: str, folder: Path, files: list[Path]) -> None:
        for file in files:
            digest = self._files[f"{prefix}/{file.relative_to(folder).as_posix()}"] = hash_of(file)
            self.paths[digest] = file


def _section(scenario: dict[str, Any], model: str | None) -> tuple[dict[str, Any], str]:
    """The keys of one model, or those at the top, and the folder in which their files travel."""
    return (scenario["models"][model], f"{model}/") if model else (scenario, "")
