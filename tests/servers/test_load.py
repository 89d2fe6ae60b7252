"""Bodies as people save them, the load generator against a server in this process, and what responses may differ in."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import cycle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.core.block import Block
from bench.core.errors import BenchError
from bench.quality.responses import Responses
from bench.quality.tolerance import Tolerance
from bench.race.generator import slowdown_by_generator
from bench.requests.server_bodies import read_requests
from bench.requests.server_load import Failed, LoadGenerator
from bench.scenario.schema import ServerSpec
from tests.servers.serving import URL

VALUES = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


def requests_in(path, **keys):
    return read_requests(ServerSpec(url=URL, body=path, **keys))


@given(
    values=st.lists(VALUES, min_size=1, max_size=4),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
    has_bom=st.booleans(),
)
def test_each_line_is_one_body_however_the_file_is_saved(tmp_path_factory, values, ending, has_bom):
    lines, file = (
        [json.dumps(value, ensure_ascii=False) for value in values],
        tmp_path_factory.getbasetemp() / "r.jsonl",
    )
    file.write_bytes(ending.join(lines).encode("utf-8-sig" if has_bom else "utf-8"))
    assert sorted(body.content.decode() for body in requests_in(file).bodies) == sorted(lines)


def test_a_json_file_is_one_body_and_a_broken_line_is_named_but_not_quoted(tmp_path):
    (tmp_path / "r.json").write_text('{\n "a": [1,\n 2]\n}\n')
    assert [json.loads(body.content) for body in requests_in(tmp_path / "r.json").bodies] == [{"a": [1, 2]}]
    (tmp_path / "r.jsonl").write_text('{"a": 1}\n\n{"private": }\n')
    with pytest.raises(BenchError, match="Line 3 of") as refused:
        requests_in(tmp_path / "r.jsonl")
    assert "private" not in refused.value.message


def test_a_folder_has_a_body_in_each_file_which_a_real_form_parser_reads(tmp_path):
    from werkzeug.test import EnvironBuilder

    (tmp_path / "cat.png").write_bytes(b"\x89PNG\r\n--")
    (tmp_path / ".DS_Store").touch()
    assert [body[1:] for body in requests_in(tmp_path).bodies] == [(b"\x89PNG\r\n--", "image/png")]
    (form,) = requests_in(tmp_path, form_field="file").bodies
    request = EnvironBuilder(method="POST", data=form.content, content_type=form.content_type).get_request()
    assert (request.files["file"].filename, request.files["file"].read()) == ("cat.png", b"\x89PNG\r\n--")


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Its server takes one request at a time, sleeps for 20 ms, and gives the status that the body names."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            time.sleep(0.02)
            self.send_response(int(self.rfile.read(3)))
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    (tmp_path / "r.jsonl").write_text("200\n307\n500")
    requests = requests_in(tmp_path / "r.jsonl")
    requests.bodies.sort(key=lambda body: body.content)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        # A request through this proxy would arrive with its whole address as its path.
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield LoadGenerator(requests, f"http://127.0.0.1:{server.server_port}/embed", 10.0)
        server.shutdown()
    assert {*paths} == {"/embed"}


def test_a_redirect_or_an_error_has_no_latency(load):
    traffic = load.by_clients([0, 1, 2, 0], 1, 10.0)
    assert (len(traffic.latency_ms), traffic.failures) == (2, {Failed(1, "HTTP 307"): 1, Failed(2, "HTTP 500"): 1})


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_a_dropped_request_is_not_sent_again_and_a_closed_connection_not_used_again(tmp_path, method):
    seen = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            seen.append(self.rfile.read(2))
            self.close_connection |= len(seen) == 2
            if len(seen) != 2:
                self.send_response(204)
                self.end_headers()

        do_PUT = do_POST

    (tmp_path / "r.json").write_text("{}")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        requests = requests_in(tmp_path / "r.json", method=method)
        traffic = LoadGenerator(requests, f"http://127.0.0.1:{server.server_port}/", 10.0).by_clients(
            [0] * 9, 1, 10.0, 3
        )
        server.shutdown()
    assert (len(seen), len(traffic.latency_ms), traffic.failures) == (9, 8, {Failed(0, "a broken connection"): 1})


def test_under_a_rate_a_latency_counts_from_when_its_request_was_due(load):
    traffic = load.at_rate(cycle([0]), [0, 0, 0, 0], 0.5, clients=1)
    assert all(latency_ms >= 20 * turn for turn, latency_ms in enumerate(traffic.latency_ms, 1))
    assert len(traffic.latency_ms) == 4


@pytest.mark.parametrize(
    ("server", "generator", "expected"),
    [(1.0, 0.1, (1, 1)), (1.8, 0.2, (2 / 1.8, 2 / 1.8)), (1.5, 0.2, (1, 1.7 / 1.5)), (0.5, 0.9, (1, 4))],
)
def test_the_generator_explains_only_what_it_took_from_the_server_or_held_back(server, generator, expected):
    block = Block(0, True, np.ones(1), np.zeros(1, int), 1.0, server, 1.0, generator_s=generator)
    assert slowdown_by_generator([block], 2) == pytest.approx(expected)


def difference(first, again, other, is_under_load=False, is_lossy=False):
    responses, (first, again, other) = Responses(), ([(0, json.dumps(each).encode())] for each in (first, again, other))
    responses.learn(first, Tolerance(), False)
    responses.learn(again, Tolerance(), is_under_load)
    found = responses.first_difference(other, Tolerance(), is_lossy)
    return found and found[1]


def test_what_the_unchanged_server_varies_is_ignored_and_nothing_else():
    first, again = ({"id": name, "hits": [{"label": "a", "score": 0.123456789}]} for name in "xy")
    assert not difference(first, again, {"id": "z", "hits": [{"label": "a", "score": 0.12345679}]})
    assert "a number" in difference(first, again, {"id": "z", "hits": [{"label": "a", "score": 0.13}]})
    assert "a text" in difference(first, again, {"id": "z", "hits": [{"label": "b", "score": 0.123456789}]})


def test_the_last_digit_of_rounded_numbers_may_flip():
    assert not difference([0.0123, 0.0456], [0.0123, 0.0456], [0.0124, 0.0456])
    assert difference([0.0123, 0.0456], [0.0123, 0.0456], [0.0126, 0.0456])


def test_an_excuse_with_status_200_is_never_learned_and_fails_a_lossy_model_too():
    good, excuse = {"embedding": [0.1234567, 2.0]}, {"error": "busy"}
    assert (
        difference(good, excuse, excuse, is_under_load=True)
        == difference(good, good, excuse, is_lossy=True)
        == "it has other keys"
    )
    assert not difference(good, good, {"embedding": [0.13, 2.1]}, is_lossy=True)
