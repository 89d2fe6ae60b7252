"""The arguments that several commands share."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from bench.cli.programs import Words
from bench.core.errors import BenchError
from bench.core.metric import OBJECTIVES
from bench.core.provider import Provider, Stack

Target = Annotated[str, Argument(metavar="SCENARIO", help="A scenario file, or a model: a path, hf:// or https://.")]
TargetOrServer = Annotated[
    str | None, Argument(metavar="[SCENARIO]", help="A scenario file, or a model. A server needs none.")
]
RUNTIME_HELP = "The ORT to use: DIST==VERSION, or the path of an interpreter or, for a device, a library. Repeatable."
Runtimes = Annotated[list[str] | None, Option("--runtime", metavar="SPEC", help=RUNTIME_HELP)]
PLACE_HELP = "Where to measure: local, native, ssh://USER@HOST, adb://SERIAL, node, browser or browser://network."
Place = Annotated[str | None, Option("--target", metavar="NAME", help=PLACE_HELP)]
Offline = Annotated[bool, Option("--offline", help="Download nothing.")]
Out = Annotated[Path, Option("--out", "-o", metavar="DIR", help="Where run folders are made. Default: results.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write a page with charts.")]
Resume = Annotated[Path | None, Option(metavar="RUN", help="Continue a run or a suite that was stopped.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Measure on each kind of host of this Dask scheduler.")]
EachHost = Annotated[bool, Option("--each-host", help="Measure on every host of the cluster, not one of each kind.")]
TlsCaFile = Annotated[Path | None, Option(metavar="FILE", help="The cluster's certificate authority.")]
TlsCert = Annotated[Path | None, Option(metavar="FILE", help="Your certificate for the cluster.")]
TlsKey = Annotated[Path | None, Option(metavar="FILE", help="The private key of that certificate.")]
PRICE = Option("--price", metavar="KIND=N", help="The hourly cost of a machine kind or a host. Repeatable.")
Prices = Annotated[list[str] | None, PRICE]
Duration = Annotated[str | None, Option(metavar="TIME", help="End a recorded command that runs longer than this.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def pairs(flag: str, typed: Sequence[str] | None, split_last: bool = True) -> dict[str, str]:
    """Parse NAME=VALUE arguments. A model's names can hold `=`, so by default the last one divides."""
    found: dict[str, str] = {}
    for item in typed or ():
        name, sign, value = item.rpartition("=") if split_last else item.partition("=")
        if not (name and sign):
            raise BenchError("usage", f"{flag} takes NAME=VALUE, not '{item}'.")
        if found.setdefault(name.strip(), value.strip()) != value.strip():
            raise BenchError("usage", f"{flag} gives '{name}' twice. Keep one.")
    return found


def lists(flag: str, typed: Sequence[str] | None, split_last: bool = True) -> dict[str, list[str]]:
    return {name: text.strip("[]").split(",") for name, text in pairs(flag, typed, split_last).items()}


def _headers(typed: Sequence[str] | None) -> dict[str, str]:
    """The message does not repeat a header, since it can hold a token."""
    if not all(":" in header for header in typed or ()):
        raise BenchError("usage", "--header takes 'NAME: VALUE', in quotes.")
    return {name: value for name, _, value in (header.partition(":") for header in typed or ())}


def seconds(budget: str | None) -> str | None:
    """A budget is a time whose unit nobody would doubt, so on the command line a bare number is seconds."""
    return f"{budget}s" if budget and budget.replace(".", "", 1).isdecimal() else budget


def _listed(typed: str | list[str] | None) -> list[str]:
    return [typed] if isinstance(typed, str) else typed or []


class Flag(NamedTuple):
    annotation: object
    key: str
    """The field of `bench.scenario.flags.Flags` that it sets."""
    read: Callable[[Any], object] = lambda typed: typed
    default: object = None


def _providers() -> Mapping[str, Provider]:
    from bench.scenario.providers import Registry

    return Registry().providers


COMPLETIONS: dict[str, Callable[[], list[str]]] = {
    "--objective": lambda: [*map(str, OBJECTIVES)],
    "--provider": lambda: list(_providers()),
    "--set": lambda: sorted({f"{name}=" for provider in _providers().values() for name in provider.options}),
}


def _flag(key: str, name: str, metavar: str, text: str, read: Callable[[Any], object] | None = None) -> Flag:
    """Declare a flag. It can be repeated if it has a function to `read` the list."""
    option = Option(name, metavar=metavar, help=text, autocompletion=COMPLETIONS.get(name))
    return Flag(Annotated[list[str] | None, option], key, read) if read else Flag(Annotated[str | None, option], key)


_settings = partial(pairs, "--set", split_last=False)
Budget = Annotated[str | None, Option(metavar="TIME", help="How long it may take, such as 60s or 5min.")]
AllowCode = Annotated[bool, Option("--allow-code", help="Run the code and load the libraries that a scenario names.")]
FOR = Option("--for", metavar="STACK", help=f"Search only what can be exported to: {', '.join(Stack)}.")
FLAGS = {
    "dim": _flag("dims", "--dim", "NAME=N", "The size of a symbolic dimension.", partial(pairs, "--dim")),
    "shape": _flag("shapes", "--shape", "INPUT=1x3x48x320", "The shape of an input.", partial(pairs, "--shape")),
    "value": _flag("values", "--value", "INPUT=V", "The value that fills an input.", partial(lists, "--value")),
    "revision": _flag("revision", "--revision", "REV", "The commit, tag or branch of an hf:// model."),
    "settings": _flag("settings", "--set", "OPTION=V", "An option to change from the baseline. Repeatable.", _settings),
    "budget": Flag(Budget, "budget", seconds),
    "objective": _flag("objective", "--objective", "NAME", f"One of {', '.join(OBJECTIVES)}."),
    "threshold": _flag("threshold", "--threshold", "SHARE", "The smallest difference that matters, such as 5%."),
    "provider": _flag("providers", "--provider", "NAME", "Search only this execution provider. Repeatable.", _listed),
    "rate": _flag("rate", "--rate", "N", "Requests per second, at random times. Default: back to back."),
    "clients": _flag("clients", "--clients", "N", "The number of concurrent clients."),
    "sampler": _flag("sampler", "--sampler", "NAME", "An Optuna sampler, such as tpe. Default: bench's own."),
    "stack": Flag(Annotated[Stack | None, FOR], "stack"),
    "runtime": Flag(Runtimes, "runtimes", _listed),
    "target": Flag(Place, "target", lambda typed: ",".join(_listed(typed)) or None),
    "label": _flag("label", "--label", "TEXT", "The name of this release, for `bench history`."),
    "constraint": _flag(
        "constraints",
        "--constraint",
        "NAME=LIMIT",
        "A limit, such as latency_p99=50ms. Repeatable.",
        partial(pairs, "--constraint"),
    ),
    "url": _flag("url", "--url", "URL", "The command is a server: send requests to 'http://127.0.0.1:{port}/PATH'."),
    "body": _flag("body", "--body", "PATH", "The requests' bodies: a file of JSON lines, or a folder of files."),
    "method": _flag("method", "--method", "NAME", "The HTTP method. Default: POST, or GET without --body."),
    "header": _flag(
        "headers", "--header", "'NAME: VALUE'", "An HTTP header, which is never stored. Repeatable.", _headers
    ),
    "form_field": _flag("form_field", "--form-field", "NAME", "Upload each file of --body as this field of a form."),
    "workers": _flag("workers", "--workers", "N", "What {workers} is in your server's command today. Default: 1."),
    "command": Flag(Words, "command", _listed),
    "offline": Flag(Offline, "offline", default=False),
    "allow_code": Flag(AllowCode, "allow_code", default=False),
}
MODEL = ("dim", "shape", "value", "revision", "offline", "allow_code")
REQUESTS = ("url", "body", "method", "header", "form_field", "command")
SERVER = (*REQUESTS, "workers")
# A flag that lacks its value takes the next word, which is likely to be one of these.
NEVER_OUTPUTS = (".onnx", ".ort", ".yaml", ".yml")
Asked = dict[str, Any]


def taking(*names: str, **own: object) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these flags, which it gets as `asked`, its first argument. `own` have help texts of their own."""
    annotations = {name: own.get(name, flag.annotation) for name, flag in FLAGS.items() if name in (*names, *own)}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def run(**arguments: Any) -> None:
            command({FLAGS[name].key: FLAGS[name].read(arguments.pop(name)) for name in annotations}, **arguments)

        parameters = [*signature(command).parameters.values()][1:]
        for name, hint in annotations.items():
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=FLAGS[name].default, annotation=hint))
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        vars(run)["__signature__"] = Signature(parameters)
        return run

    return decorate


def require_writable(*paths: Path | None) -> None:
    """Check the paths before the work, so that its result is not lost to a mistyped path."""
    for path in filter(None, paths):
        if path.suffix.lower() in NEVER_OUTPUTS and path.exists():
            raise BenchError("bad_out", f"{path} is a model or a scenario, and would be replaced. Name another file.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BenchError("bad_out", f"Cannot write {path}: {error.strerror}. Name another file.") from None
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise BenchError("bad_out", f"Cannot write {path}: it is a folder, or read-only. Name another file.")


def expanding_user(command: Callable[..., None]) -> Callable[..., None]:
    """Expand `~` in its paths, which a shell does not do in `--out=~/runs`, nor in quotes, nor on Windows."""

    def expanded(value: object) -> object:
        if isinstance(value, list):
            return [*map(expanded, value)]
        return Path(os.path.expanduser(value)) if isinstance(value, Path) else value  # noqa: PTH111

    @wraps(command)
    def run(**arguments: object) -> None:
        command(**{name: expanded(value) for name, value in arguments.items()})

    return run
