import json
from contextlib import ExitStack

import pytest

from bench.core.progress import Progress
from bench.jobs.tuning import tuner
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from tests.servers.serving import URL


@pytest.fixture
def served(tmp_path):
    """Tries the server in the test's folder. Gives what times it, and its baseline with the options applied."""

    def open_(command, **keys):
        keys |= {
            "model": "model.onnx",
            "dims": {"batch": 1, "length": 4},
            "server": {"url": URL, "body": "requests.jsonl"},
        }
        (tmp_path / "s.json").write_text(json.dumps(keys | {"load": {"clients": 2}}))
        job = read_job(tmp_path / "s.json", Flags(command=command), Progress())
        setup = stack.enter_context(tuner.set_up(job, job.prepare_model(tmp_path / "inputs"), searches=False))
        setup.tuner.executor.service.is_unchanged = lambda plan: False
        return setup.tuner.executor, setup.tuner.enter("a", setup.baseline)

    with ExitStack() as stack:
        yield open_
