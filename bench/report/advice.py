"""What a run tells its user to do, in the words that the terminal and the page share."""

import shlex
from pathlib import Path

from bench.core.config import describe
from bench.core.plan import Plan
from bench.core.result import Result, Verdict
from bench.report import words
from bench.report.conclusion import little_is_left
from bench.store.layout import DEPLOY
from bench.store.record import RunRecord

OPPORTUNITIES = "Larger gains with a trade-off"


def next_step(record: RunRecord, run_dir: Path) -> str | None:
    result = record.result
    if result is None or record.command == "measure":
        return None
    if first_of_all(record):
        return "Make the program keep its session, and then tune it again."
    if result.best and result.best.changes:
        deploy = run_dir / DEPLOY
        if result.best.plan.launch.runtime.stack == "web":
            check = f"bench verify {shlex.quote(str(deploy))} --target browser://network"
            return f"Serve {deploy} as its README says, and check it on your visitors' devices: `{check}`"
        if (runtime := result.best.plan.launch.runtime).is_on_a_device:
            check = f"bench verify {shlex.quote(str(deploy))} --target {shlex.quote(runtime.target)}"
            return (
                f"Build {deploy} into your program as its README says. To check it on this or another device: `{check}`"
            )
        if result.best.request_time:
            return f"Start the server with `bench exec {shlex.quote(str(deploy))} -- COMMAND`, with your own port in it"
        has_several = result.best.plan.has_names and record.workload and record.workload.parts_run_alone
        if (result.application or has_several) and result.best.plan.launch.runtime.is_python:
            return f"Copy {deploy} beside your program, and put at its top: `from deploy.session import apply; apply()`"
        return f"Ship {deploy}, and check it on the production machine: `bench verify {shlex.quote(str(deploy))}`"
    if result.application and result.application.replay and result.application.holds is None:
        return "Run again with a larger --budget, or with a command that spends more of its time in the models."
    if result.untried or (result.verdict is Verdict.INCONCLUSIVE and not little_is_left(result)):
        if result.disturbed and not result.untried:
            return words.WHEN_QUIET
        return f"Run again with --budget {result.settling_budget_s or 0:g}s."
    if result.opportunities:
        return "For a larger gain, take one of the changes below."
    if result.best is None:
        change = "Loosen `constraints`" if record.limits else "Lower the load, widen `search`"
        return f"{change}, or try a smaller model or a faster machine."
    if (record.scenario.get("search") or {}).keys() - {"provider"}:
        return "`search` limits the options. Widen it, or see in the report where the time goes."
    if little_is_left(result):
        return "Only a change to the model or the machine will gain much. The report shows where the time goes."
    return "The report shows where the time goes."


def first_of_all(record: RunRecord) -> str | None:
    """What a program should change before any option."""
    return next((notice.message for notice in record.warnings if notice.code == "session_per_call"), None)


def scope(result: Result) -> str | None:
    """Sessions that share a process want other options than each would alone."""
    if result.application or result.baseline.plan.has_names or not result.baseline.plan.launch.runtime.is_python:
        return None
    return "This holds for a process with this one session. If yours runs other models too: `bench run -- COMMAND`"


def entry_point(plan: Plan) -> str:
    """The file of `deploy/` to look at first."""
    return "session.py" if plan.launch.runtime.is_python else "README.md"


def deployment(result: Result) -> str | None:
    """Say what `deploy/` holds. It names the configuration, since the sentence before it may be about another."""
    if result.best is None:
        return None
    which = f"with {describe(result.best.changes)}" if result.best.changes else "of the baseline, unchanged"
    if result.best.plan.launch.runtime.is_javascript:
        return f"`deploy/` holds a JavaScript module that builds the session {which}. Its README says how to use it."
    if not result.best.plan.launch.runtime.is_python:
        return (
            f"`deploy/session.hpp` builds the session {which}. `bench export` writes it for Java and other languages."
        )
    return f"`deploy/session.py` builds the session {which}. `bench export` writes it for other languages and servers."


def opportunity_rows(result: Result) -> list[list[str]]:
    """Each row has a change, its gain, its trade-off and how to apply it."""
    return [
        [each.change, f"{words.ratio(each.gain)} in {each.metric.label}", each.price, each.next_step]
        for each in result.opportunities
    ]
