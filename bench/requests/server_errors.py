"""What to tell the user of a server that does not work as it is."""

from collections.abc import Sequence

from bench.core.errors import BenchError, could_not_run
from bench.core.failure import WorkerFailure
from bench.core.secrets import with_output
from bench.requests.server_bodies import HttpRequests
from bench.requests.server_load import Traffic
from bench.requests.server_process import PORT, ServerProcess

# The next step, by the start of the cause.
STEPS = {
    "HTTP 3": "bench follows no redirect. Give the final address, with or without its last slash.",
    "HTTP 401": "Pass its credentials with --header.",
    "HTTP 403": "Pass its credentials with --header.",
    "HTTP 404": "Check the path in --url.",
    "HTTP 405": "Check --method.",
    "HTTP 4": "Mend or remove that request. A file that is uploaded in a form needs --form-field.",
}


def require_server_command(command: Sequence[str]) -> None:
    if not command:
        raise BenchError("usage", "Give the server's command after --, as in: -- uvicorn app:app --port {port}")
    if not any(PORT in word for word in command):
        problem = f"bench starts several servers, each on a free port, so the command needs {PORT}."
        raise BenchError("usage", f"{problem} Add --port {PORT}, or start it as: env PORT={PORT} python app.py")


def fails_as_it_is(failure: WorkerFailure) -> BenchError:
    step = "Give a command that stays in the foreground and serves on {port}, and check that it works on its own."
    message = f"The unchanged server fails, so no option is the cause: {failure.cause}. {step}"
    return with_output(could_not_run("server_failed", message), failure.last_words)


def require_no_failure(traffic: Traffic, requests: HttpRequests, process: ServerProcess) -> None:
    """Raise BenchError where a request that was sent alone has failed, and WorkerFailure where the server is gone."""
    if not traffic.failures:
        return
    failed = next(iter(traffic.failures))
    process.require_alive(has_failed=True)
    step = next((own for start, own in STEPS.items() if failed.cause.startswith(start)), "Mend or remove that request.")
    message = f"The unchanged server gives {failed.cause} for {requests.bodies[failed.body].name}. {step}"
    printed = traffic.error_text if failed.cause.startswith("HTTP 4") else process.failure("").last_words
    raise with_output(BenchError("request_failed", message), printed)
