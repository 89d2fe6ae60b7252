"""A browser that opens bench's address, as a phone's would. It is a real Chromium, on loopback."""

import queue
import re
import shutil
import ssl
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure
from bench.core.metric import Metric
from bench.core.progress import Progress
from bench.race.executor import Executor
from bench.race.heat import HeatSize
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from bench.search.planners import Planners
from bench.targets.browser.server import PageServer
from bench.targets.registry import new_target
from bench.targets.schedule import Timing
from tests.targets.javascript import in_javascript

HIDE = """(isHidden) => {
    for (const own of [document, ...[...document.querySelectorAll("iframe")].map((frame) => frame.contentDocument)]) {
        Object.defineProperty(own, "hidden", {value: isHidden, configurable: true});
        Object.defineProperty(own, "visibilityState", {value: isHidden ? "hidden" : "visible", configurable: true});
        own.dispatchEvent(new Event("visibilitychange"));
    }
}"""


class Notes(Progress):
    def __init__(self):
        self.said = queue.SimpleQueue()

    def note(self, text):
        self.said.put(text)


@pytest.fixture
def visit():
    """Opens the address of a job in a page. The name phone.test is loopback too, but is no secure context."""
    with sync_playwright() as driver, ThreadPoolExecutor(1) as pool:
        arguments = ["--host-resolver-rules=MAP phone.test 127.0.0.1", "--no-proxy-server"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)

        def open_(file, host="127.0.0.1"):
            notes, page = Notes(), browser.new_page()
            reading = pool.submit(read_job, file, Flags(target="browser://link"), notes)
            address = re.search(r"http://127\.0\.0\.1:\S+", notes.said.get(timeout=30))[0]
            assert "\N{FULL BLOCK}" in notes.said.get(timeout=30)
            page.goto(address.replace("127.0.0.1", host))
            return reading.result(), page, pool

        yield open_


def baseline_of(job, scratch):
    return Planners(job, job.prepare_model(scratch / "inputs"), scratch).baseline()


@in_javascript
def test_a_hidden_or_lost_page_spoils_a_heat_and_not_the_job(visit, scenario, tmp_path):
    job, page, pool = visit(scenario())
    own, tries, between, go_on = baseline_of(job, tmp_path), [], queue.SimpleQueue(), queue.SimpleQueue()

    class Interrupted(Executor):
        def _side_by_side(self, candidates, specs):
            def pause(samples):
                between.put(None)
                return go_on.get(timeout=60)

            tries.append(None)
            tries[-1] = super()._side_by_side(candidates, specs, should_stop=pause)
            return tries[-1]

    with closing(job.target), closing(Interrupted(job.target, tmp_path, Timing())) as executor:
        heat = pool.submit(executor.heat, [own], HeatSize(2, 0))
        for disturb in (lambda: [page.evaluate(HIDE, each) for each in (True, False)], page.reload, lambda: None):
            between.get(timeout=60)
            disturb()
            go_on.put(False)
        figures = heat.result().figures[own.name]
        job.progress.stage("<b>Almost</b> done")
        page.get_by_text("<b>Almost</b> done").wait_for()
    assert [each and each.samples[own.name].is_spoiled for each in tries] == [None, None, False]
    assert heat.result().samples[own.name] is tries[-1].samples[own.name]
    assert (Metric.LATENCY_P50 in figures, Metric.MEMORY in figures) == (True, False)
    page.get_by_text("bench has finished").wait_for()


@in_javascript
def test_without_a_secure_context_it_says_so_and_no_second_thread_is_pretended(visit, scenario, tmp_path):
    job, _, _ = visit(scenario(), host="phone.test")
    with closing(job.target):
        assert [notice.code for notice in job.notices.all] == ["not_isolated"]
        assert job.machine.engine.endswith("not cross-origin isolated")
        own, launcher = baseline_of(job, tmp_path), Executor(job.target, tmp_path, Timing())
        own = replace(own, plan=own.plan.with_options({"intra_op_num_threads": 2}))
        with pytest.raises(WorkerFailure, match="it got 1 of 2 threads"):
            launcher.outputs(own, own.workload.feeds)
        two = read_job(scenario(baseline={"intra_threads": 2}), Flags(), Progress(), target=job.target)
        with pytest.raises(BenchError, match="has only one thread"):
            baseline_of(two, tmp_path / "two")


def test_only_published_files_are_served_only_with_the_token_and_only_until_the_end(tmp_path):
    for name in ("model.onnx", "private.txt"):
        (tmp_path / name).write_text(name)
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with closing(PageServer()) as server:
        address = f"{server.address}a/{server.publish(tmp_path, ['model.onnx'])}/"
        assert fetch(f"{address}model.onnx").read() == b"model.onnx"
        root = server.address.rstrip("/").rpartition("/")[0]
        others = [f"{address}private.txt", f"{address}..%2Fprivate.txt", f"{root}/", f"{root}/%C3%A9/a/frame.js"]
        for other in (*others, address.replace(server.address, f"{root}/guess/") + "model.onnx"):
            with pytest.raises(urllib.error.HTTPError, match="404"):
                fetch(other)
    with pytest.raises(urllib.error.URLError, match="refused"):
        fetch(f"{address}model.onnx")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_with_a_certificate_it_serves_https_and_ends_when_its_job_is_dropped(tmp_path, monkeypatch):
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1 -keyout k -out c"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    monkeypatch.setenv("BENCH_TLS_CERT", str(tmp_path / "c"))
    monkeypatch.setenv("BENCH_TLS_KEY", str(tmp_path / "k"))
    target, trusting = new_target("browser://link"), ssl.create_default_context(cafile=tmp_path / "c")
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trusting))
    server = target.server
    assert server.address.startswith("https://127.0.0.1:")
    assert b"bench is measuring" in fetch.open(f"{server.address}run/").read()
    del target
    server._thread.join(30)
    assert not server._thread.is_alive()
