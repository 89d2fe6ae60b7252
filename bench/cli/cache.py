from typing import Annotated

from typer import Context, Option, Typer

from bench.cli import flags
from bench.cli.output import print_json, print_table, say, say_each
from bench.cli.progress import showing_progress
from bench.core.cache import Kind
from bench.core.disk import cache_root
from bench.core.errors import BenchError
from bench.core.result import Notice
from bench.core.text import counted
from bench.jobs import cache as job
from bench.jobs import cache_device
from bench.scenario import units

app = Typer()
Device = Annotated[str | None, Option("--target", metavar="NAME", help="Use this device's cache.")]
Kinds = Annotated[list[Kind] | None, Option("--kind", help="Only entries of this kind. Repeatable.")]


@app.callback(invoke_without_command=True)
def _list_by_default(context: Context, target: Device = None, as_json: flags.Json = False) -> None:
    if context.invoked_subcommand is None:
        list_(target=target, as_json=as_json)
    elif target:
        raise BenchError("usage", f"Write --target after `{context.invoked_subcommand}`.")


@app.command("list")
def list_(
    kinds: Kinds = None,
    check: Annotated[bool, Option("--check", help="Hash every file, to find damage.")] = False,
    target: Device = None,
    as_json: flags.Json = False,
) -> None:
    """Show what the cache holds, largest first."""
    if target:
        _refuse_for_a_device(bool(kinds or check))
        with showing_progress() as progress:
            found = cache_device.entries(target, progress)
        _show("entries", found, f"on {target}", target, [], as_json)
        return
    found, root = job.entries(kinds or (), check), str(cache_root())
    _show("entries", found, f"in {root}", root, job.foreign_files(kinds or ()), as_json)


@app.command()
def prune(
    older_than: Annotated[str, Option(metavar="TIME", help="Remove what has not been used for this long.")] = "30d",
    everything: Annotated[bool, Option("--all", help="Remove entries of any age.")] = False,
    kinds: Kinds = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be removed.")] = False,
    target: Device = None,
    as_json: flags.Json = False,
) -> None:
    """Remove old, damaged and incomplete entries. A later run rebuilds what it needs."""
    try:
        unused_s = 0.0 if everything else units.seconds(older_than)
    except ValueError as error:
        raise BenchError("usage", f"--older-than: {error}") from None
    ending = "would be removed" if dry_run else "removed"
    if target:
        _refuse_for_a_device(bool(kinds))
        with showing_progress() as progress:
            removed = cache_device.prune(target, unused_s, dry_run, progress)
        _show("removed", removed, ending, target, [], as_json)
        return
    removed = job.prune(kinds or (), unused_s, dry_run)
    _show("removed", removed, ending, str(cache_root()), job.foreign_files(kinds or ()), as_json)


def _refuse_for_a_device(is_asked_for: bool) -> None:
    if is_asked_for:
        raise BenchError("usage", "--kind and --check apply only to this machine's cache. Leave them out.")


def _show(key: str, entries: list[job.Entry], ending: str, folder: str, warnings: list[Notice], as_json: bool) -> None:
    size_mb = sum(entry.size_mb for entry in entries)
    if as_json:
        print_json({"folder": folder, key: entries, "size_mb": size_mb, "warnings": warnings})
        return
    rows = []
    for each in entries:
        state = "" if each.state == "whole" else each.state
        rows.append([each.kind, f"{each.size_mb:,.1f} MB", f"{each.used_at.astimezone():%Y-%m-%d}", each.holds, state])
    if rows:
        print_table(["kind", "size", "last used", "contents", ""], rows)
    say(f"{counted(len(rows), 'entry', 'entries')}, {size_mb:,.0f} MB, {ending}.")
    say_each((f"warning: {warning.message}" for warning in warnings), "yellow", stderr=True)
