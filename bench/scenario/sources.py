"""Find a model's files on disk, fetching them into a cache first if they are remote."""

import base64
import errno
import http.client
import os
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from urllib.parse import quote, unquote, urljoin, urlsplit

from filelock import FileLock

from bench.core import cache
from bench.core.disk import NO_ROOM, atomic, cache_dir, files_in
from bench.core.errors import BenchError, could_not_run
from bench.core.progress import Progress, filling_cache
from bench.core.record import fingerprint
from bench.core.secrets import public_name, public_text
from bench.scenario.addresses import address_of
from bench.scenario.fields import resolve_path
from bench.scenario.folders import onnx_files_in

Fetch = Callable[[str | None], Path]
"""Gives the model's file for None, and for a relative name the file of that name beside it."""

MOST_CHOICES = 20
CHECK_THE_NAME = "Check the name and `revision`; for a private or gated model, set HF_TOKEN."


@dataclass(frozen=True)
class Folder:
    """A folder on disk or on the Hub, in which files are looked for by name."""

    path: str
    revision: str | None
    offline: bool
    progress: Progress

    @property
    def is_remote(self) -> bool:
        return "://" in self.path

    def location(self, name: str) -> str:
        return f"{self.path}/{name}" if self.is_remote else str(Path(self.path, name))

    def find(self, name: str) -> Path | None:
        """Find a file, and download it if it is on the Hub. A web address is never guessed at."""
        if not self.is_remote:
            return path if (path := Path(self.location(name))).is_file() else None
        if not self.path.startswith("hf://"):
            return None
        try:
            return _hugging_face(self.location(name), self.revision, self.offline, self.progress, asks_first=True)(None)
        except BenchError as error:
            if error.code != "no_model" and not self.offline:
                raise
            return None

    def onnx_files(self) -> list[str]:
        """The names of its ONNX files, relative to the folder. On the Hub, those at any depth count."""
        if not self.is_remote:
            return onnx_files_in(Path(self.path))
        return [name for name in self.hub_files() if name.lower().endswith(".onnx")]

    def hub_files(self) -> list[str]:
        """List its files at any depth, relative to the folder. Nothing is downloaded."""
        owner, _, rest = self.path.removeprefix("hf://").partition("/")
        name, _, inner = rest.partition("/")
        prefix = f"{inner}/" if inner else ""
        files = _hub_listing(f"{owner}/{name}", self.revision, self.offline)
        return [file.removeprefix(prefix) for file in files if file.startswith(prefix)]

    def beside(self, name: str) -> Path | None:
        """Exports often lie in `onnx/`, one level below the files that describe them."""
        above, _, last = self.path.replace("\\", "/").rpartition("/")
        return self.find(name) or (replace(self, path=above).find(name) if last == "onnx" else None)


def folder_of(model: str, is_file: bool, revision: str | None, home: Path, offline: bool, progress: Progress) -> Folder:
    """The folder that `model` names, or in which it lies."""
    if "://" in model:
        return Folder(model.rpartition("/")[0] if is_file else model.rstrip("/"), revision, offline, progress)
    path = resolve_path(model, home)
    return Folder(str(path.parent if is_file else path), None, offline, progress)


def open_source(model: str, revision: str | None, folder: Path, offline: bool, progress: Progress) -> Fetch:
    model, in_address = address_of(model)
    if model.startswith("hf://"):
        return _hugging_face(model, revision or in_address, offline, progress)
    if model.startswith(("https://", "http://")):
        return _web(model, offline, progress)
    if "://" in model:
        raise BenchError("bad_model", f"Cannot fetch {public_name(model)}. Use a path, hf:// or https://.")
    path = resolve_path(model, folder)
    return lambda beside: path.parent / beside if beside else path


def _hugging_face(
    model: str, revision: str | None, offline: bool, progress: Progress, asks_first: bool = False
) -> Fetch:
    """Where it `asks_first`, no download is announced of a file that is not there."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    parts = model.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise BenchError("bad_model", f"{model} names no file. Write hf://OWNER/REPO/path/to/model.onnx.")
    repo, file = "/".join(parts[:2]), PurePosixPath(parts[2])

    def fetch(beside: str | None) -> Path:
        name = str(file.parent / beside if beside else file)
        try:
            is_cached = offline or try_to_load_from_cache(repo, name, revision=revision)
            if asks_first and not is_cached:
                get_hf_file_metadata(hf_hub_url(repo, name, revision=revision))
            with nullcontext() if is_cached else filling_cache(progress, f"Downloading hf://{repo}/{name}"):
                return Path(hf_hub_download(repo, name, revision=revision, local_files_only=offline))
        except Exception as error:  # It passes on the errors of its HTTP client, which differs between its releases.
            if _is_not_found(error):
                hint = CHECK_THE_NAME if asks_first or beside else _other_models(repo, name, revision)
                raise BenchError("no_model", f"Hugging Face has no {name} in {repo}. {hint}") from None
            if getattr(error, "errno", None) in NO_ROOM:
                raise
            raise _not_fetched(f"hf://{repo}/{name}", offline, error.__cause__ or error) from None

    return fetch


def _is_not_found(error: Exception) -> bool:
    from huggingface_hub import errors

    kinds = errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError
    # A mirror answers with a plain 404.
    responses = [getattr(each, "response", None) for each in (error, error.__cause__)]
    return isinstance(error, kinds) or 404 in (getattr(each, "status_code", None) for each in responses)


def _other_models(repo: str, wanted: str, revision: str | None) -> str:
    """Suggest the next step after a file was not found."""
    with suppress(BenchError):
        files = _hub_listing(repo, revision, False) if wanted.lower().endswith(".onnx") else []
        if models := [f"hf://{repo}/{name}" for name in files if name.lower().endswith(".onnx")]:
            return f"Name one of its ONNX files:{as_choices(models)}"
    return CHECK_THE_NAME


def as_choices(locations: Sequence[str]) -> str:
    """List the locations one on each line, to be copied."""
    more = [f"and {len(locations) - MOST_CHOICES} more"] if locations[MOST_CHOICES:] else []
    return "".join(f"\n  {line}" for line in (*locations[:MOST_CHOICES], *more))


def _hub_listing(repo: str, revision: str | None, offline: bool) -> list[str]:
    """Every file of a repository. Where the Hub cannot be asked, those that are in its cache."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import list_repo_files

    failure = None
    try:
        if not offline:
            return sorted(list_repo_files(repo, revision=revision))
    except Exception as error:  # As for a download.
        if _is_not_found(error):
            what = f"revision {revision} of {repo}" if revision else f"repository {repo}"
            raise BenchError("no_model", f"Hugging Face has no {what}. {CHECK_THE_NAME}") from None
        failure = error.__cause__ or error
    if cached := _cached_listing(repo, revision or "main"):
        return cached
    raise _not_fetched(f"hf://{repo}", offline, failure)


def _cached_listing(repo: str, revision: str) -> list[str]:
    from huggingface_hub import constants

    home = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
    branch = home / "refs" / revision
    snapshot = home / "snapshots" / (branch.read_text(encoding="utf-8").strip() if branch.is_file() else revision)
    return [file.relative_to(snapshot).as_posix() for file in files_in(snapshot)]


def _web(model: str, offline: bool, progress: Progress) -> Fetch:
    folder = cache_dir("models") / fingerprint(model)

    def fetch(beside: str | None) -> Path:
        url = urljoin(model, quote(beside)) if beside else model
        path = folder / (beside or PureWindowsPath(unquote(urlsplit(model).path)).name.strip(".") or "model.onnx")
        if cache.use(folder) and path.is_file():
            return path
        if offline:
            raise _not_fetched(public_name(url), offline, None)
        with FileLock(cache.beside(folder, ".lock")):
            if not cache.is_intact(folder):
                cache.discard(folder)
            if not path.is_file():
                with filling_cache(progress, f"Downloading {public_name(url)}"):
                    _download(url, path, progress)
                cache.seal(folder, path)
        return path

    return fetch


def _download(url: str, path: Path, progress: Progress) -> None:
    name = public_name(url)
    try:
        response = urllib.request.urlopen(_request(url), timeout=60)
        with response, atomic(path) as partial, partial.open("wb") as file:
            if response.headers.get_content_type() == "text/html":
                raise BenchError("bad_model", f"{name} is an HTML page. Use the link to the raw file.")
            size = int(response.headers.get("Content-Length", 0))
            while chunk := response.read(1 << 20):
                file.write(chunk)
                progress.advance(file.tell(), size)
            if file.tell() < size:
                raise OSError(f"the connection closed after {file.tell():,} of {size:,} bytes")
    except (ValueError, http.client.InvalidURL):  # Their messages repeat the whole address.
        raise BenchError("no_model", f"{name} is not a valid address. Check it.") from None
    except (OSError, http.client.HTTPException) as error:
        if getattr(error, "errno", None) in (*NO_ROOM, errno.EROFS, errno.EACCES):
            raise
        if getattr(error, "code", None) in (401, 403, 404, 410):
            raise BenchError("no_model", f"{name} answered '{error}'. Check the address.") from None
        raise _not_fetched(name, False, error) from None


def _request(url: str) -> urllib.request.Request:
    """urllib takes no password in an address. It goes in a header, which does not follow a redirect."""
    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(quote(parts._replace(netloc=host).geturl(), safe="%/:=&?~#+!$,;'@()*[]"))
    if user:
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(unquote(user).encode()).decode()}")
    return request


def _not_fetched(name: str, offline: bool, error: BaseException | None) -> BenchError:
    if offline:
        message = f"{name} is not fully cached, and --offline forbids downloading it. Run once without --offline."
    else:
        # An address in the error can be a signed one.
        cause = public_text(str(error).strip().partition("\n")[0].rstrip("."))
        message = f"Could not download {name} ({cause}). Check the network, or give the path of a local copy."
    return could_not_run("download_failed", message)
