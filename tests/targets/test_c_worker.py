"""The C worker against the Python one, under the sanitizers."""

import json
import os
import re
import subprocess
import zipfile
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import bench
from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure
from bench.core.options import COMMON_OPTIONS
from bench.core.outputs import read_feed
from bench.core.plan import Launch, Plan, ProviderEntry, Replica, Session, SessionPlan
from bench.core.progress import Progress
from bench.core.provider import Context, Stack, complete
from bench.core.workload import Load
from bench.race.heat import HeatSize
from bench.scenario.model import read_model
from bench.scenario.sources import open_source
from bench.search.planner import Planner
from bench.targets.loading import load_message
from bench.targets.local import LocalTarget
from bench.targets.native import compiler
from bench.targets.native.libraries import installed_library, library_for
from bench.targets.native.platforms import ANDROID, ARM_32, ARM_64, X86_64
from bench.targets.schedule import BlockSpec
from bench.worker import protocol
from bench.worker.wire import read_message, write_message
from bench_providers.c_api import CpuInC
from tests import models
from tests.conftest import DEFAULTS, needs_two_cpus
from tests.generation import decoders
from tests.generation import test_changing_states as changing
from tests.generation.test_streams import recurrent
from tests.models import node, tensor
from tests.targets.in_c import IN_C
from tests.targets.in_python import in_python
from tests.targets.test_devices import wait_until

pytestmark = [*IN_C, pytest.mark.usefixtures("sanitized")]
PREFIX = Path(os.environ.get("ONNXRUNTIME_PREFIX", "/nowhere"))
TYPES = [
    "bool",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]
needs_headers = pytest.mark.skipif(not PREFIX.is_dir(), reason="needs ONNXRUNTIME_PREFIX")


def assert_like_python(launcher, own, tmp_path, got=None):
    feed = own.workload.checked_feeds[0]
    got, want = got or launcher.outputs(own, [feed])[feed], in_python(own, tmp_path, feed)
    assert [*got] == [*want] != []
    for name in want:
        if want[name].dtype.kind == "f":
            np.testing.assert_allclose(got[name], want[name], rtol=1e-5, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(got[name], want[name], strict=True)


@needs_headers
def test_each_function_has_the_position_and_the_type_that_orts_header_gives_it():
    source = """#include <stddef.h>
    #include <onnxruntime_c_api.h>
    #define X(position, result, name, parameters) \\
      _Static_assert(offsetof(OrtApi, name) == position * sizeof(void *), #name); \\
      _Static_assert(__builtin_types_compatible_p(typeof(((OrtApi *)0)->name), result(*) parameters), #name);
    #include "ort_functions.h"
    """
    headers = next(PREFIX.glob("include/**/onnxruntime_c_api.h")).parent
    command = ["gcc", "-fsyntax-only", f"-I{headers}", f"-I{compiler.SOURCES}", "-xc", "-"]
    assert subprocess.run(command, input=source, text=True, capture_output=True).stderr == ""


def options_in_orts_log(target, plan):
    """What ORT says of the options of each session that it has made, and the shapes of their outputs."""
    plan = plan.with_launch(runtime=target.runtime(None, True, Progress())).with_options({"log_severity_level": 1})
    with target.start_worker(plan.launch) as worker:
        worker._log._chunks = []
        shapes = worker.ask("load", protocol.Loaded, 60, **load_message(target, plan), replica=0)["output_shapes"]
        threads = psutil.Process(worker.await_greeting()).threads()
        # A thread of ORT's pool pins itself when it first runs, which can be after the session is made.
        pins = plan.launch.replicas[0].pins
        wait_until(lambda: all({pin} in [os.sched_getaffinity(thread.id) for thread in threads] for pin in pins))
        masks = [sorted(os.sched_getaffinity(thread.id)) for thread in threads]
    text = worker._log.at_its_end()
    said = [sorted(own.split()) for own in re.findall(r"Session Options \{(.*?)\n", text.replace(": ", ":"))]
    pools = re.findall(r"(?:Using global/env|Creating and using per session) threadpools|intra_op.*spinning", text)
    return said, pools, shapes, sorted(masks)


@needs_two_cpus
def test_both_builders_give_ort_the_same_options_for_every_plan(planned, targets, tmp_path):
    launcher, own, _ = planned("native", model=models.matmuls(tmp_path / "m.onnx", rows="rows"))
    model = read_model(open_source(own.plan.session.model, None, Path(), True, Progress()))
    provider, context = CpuInC(), Context(launcher.machine, own.plan.launch.runtime, own.workload)
    planner, plans = Planner(provider, context, model, stack=Stack.JSON), {}
    for option in COMMON_OPTIONS:
        others = option.allowed or ((not option.default,) if isinstance(option.default, bool) else (2,))
        for value in others if option.name not in ("replicas", "max_batch", "max_wait_us") else ():
            settings = {
                "intra_threads": 1,
                "execution_mode": "parallel" if option.name == "inter_threads" else "sequential",
            }
            try:
                plan = planner.plan(complete(provider, settings | {option.name: value}))
            except ValueError:
                continue
            if not plan.variant:
                plans[plan.key] = plan
    cpus = launcher.machine.allowed[:2]
    pinned = own.plan.with_options({"intra_op_num_threads": 2}).with_launch(
        replicas=(Replica(cpus=cpus, pins=cpus[1:]),)
    )
    by_launch = {}
    for plan in [
        *plans.values(),
        pinned,
        own.plan.with_session(fixed_dims={"rows": 3}, options={"intra_op_num_threads": 1}),
    ]:
        by_launch.setdefault(plan.launch.model_dump_json(), []).append(plan)
    assert len(plans) > 15
    for alike in by_launch.values():
        joint = alike[0].replace(sessions={f"s{number}": plan.leading for number, plan in enumerate(alike)})
        in_c, by_python = (options_in_orts_log(target, joint) for target in (targets("native"), LocalTarget()))
        assert in_c == by_python
        assert len(in_c[0]) == len(alike)


def test_every_field_of_a_session_is_applied_or_is_of_no_use_in_c():
    """A field that is added to a Plan must be added to the C worker too."""
    source = (compiler.SOURCES / "session.c").read_text()
    for_python_or_other_providers = {"preload_cuda", "preload_modules", "cache_dir", "only_session"}
    assert {name for name in Session.model_fields if f'"{name}"' not in source} == for_python_or_other_providers


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda plan: plan.with_options({"use_deterministic_compute": True}), "does not know the option"),
        (lambda plan: plan.with_session(providers=(ProviderEntry(name="CUDAExecutionProvider"),)), "cannot start CUDA"),
        (lambda plan: plan.with_session(providers=(ProviderEntry(name="NnapiExecutionProvider"),)), "no NNAPI"),
        (lambda plan: plan.with_session(providers=(ProviderEntry(name="XnnpackExecutionProvider"),)), "not supported"),
        (lambda plan: plan.with_call(io_binding=True), "neither I/O binding"),
    ],
)
def test_what_it_cannot_apply_fails_and_is_not_dropped(change, said, planned):
    launcher, own, _ = planned("native")
    with pytest.raises(WorkerFailure, match=said):
        launcher.outputs(replace(own, plan=change(own.plan)), [])


def test_every_type_comes_back_as_it_went(planned, tmp_path):
    kinds = {own: onnx.helper.np_dtype_to_tensor_dtype(np.dtype(own)) for own in TYPES}
    ends = [[tensor(f'{end} "{own}" 模', [2, 3], kind) for own, kind in kinds.items()] for end in ("in", "out")]
    nodes = [node("Identity", [given.name], [made.name]) for given, made in zip(*ends, strict=True)]
    launcher, own, _ = planned("native", model=models.save(tmp_path / "m.onnx", nodes, *ends))
    assert_like_python(launcher, own, tmp_path)


@pytest.mark.parametrize("labels", [{"classlabels_strings": ["z", "ä", "a"]}, {"classlabels_int64s": [7, -1, 3]}])
def test_sequences_maps_and_empty_tensors_come_back_as_from_python(labels, planned, tmp_path):
    keys = onnx.TensorProto.STRING if "classlabels_strings" in labels else models.INT64
    maps = onnx.helper.make_map_type_proto(keys, onnx.helper.make_tensor_type_proto(models.FLOAT, []))
    outputs = [onnx.helper.make_value_info("maps", onnx.helper.make_sequence_type_proto(maps))]
    outputs += [onnx.helper.make_tensor_sequence_value_info("rows", models.FLOAT, None), tensor("none", None)]
    nodes = [node("ZipMap", ["x"], ["maps"], domain="ai.onnx.ml", **labels), node("SplitToSequence", ["x"], ["rows"])]
    nodes.append(node("Slice", ["x", "zero", "zero"], ["none"]))
    model = models.save(tmp_path / "m.onnx", nodes, [tensor("x", [2, 3])], outputs, {"zero": np.array([0])})
    launcher, own, _ = planned("native", model=model)
    assert_like_python(launcher, own, tmp_path)


@pytest.fixture(scope="module")
def echo(targets, tmp_path_factory):
    """Gives strings to a worker whose model returns them."""
    ends = [[tensor(name, ["n"], onnx.TensorProto.STRING)] for name in "xy"]
    model = models.save(tmp_path_factory.mktemp("echo") / "m.onnx", [node("Identity", ["x"], ["y"])], *ends)
    target = targets("native")
    plan = Plan.of_session(Launch(runtime=target.runtime(None, True, Progress())), Session(model=str(model)))
    request = {"loop": "calls", "calls": [{"session": next(iter(plan.sessions)), "feed": "f", "inputs": ["x"]}]}
    with target.start_worker(plan.launch) as worker:
        worker.ask("load", protocol.Loaded, 60, **load_message(target, plan), replica=0)
        yield lambda texts: worker.ask(
            "outputs", protocol.NamedTensors, 60, request=request, feeds={"f": [0]}, tensors=[np.array(texts, object)]
        )["tensors"][0].tolist()


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_any_text_comes_back_as_it_went(echo, texts):
    assert echo(texts) == texts


def test_a_text_that_the_c_api_would_cut_short_is_refused(sanitized):
    header = json.dumps({"op": "describe", "x": "a\0b", "tensors": []}).encode()
    _, (reply,) = replies_to(sanitized, header + b"\n")
    assert "NUL character" in reply["error"]


def replies_to(program, content):
    done = subprocess.run([program, "serve", installed_library(None).path], input=content, capture_output=True)
    stream = BytesIO(done.stdout.lstrip())
    return done.returncode, [*iter(partial(read_message, stream), None)][1:]


@settings(max_examples=25, suppress_health_check=[HealthCheck.too_slow])
@given(st.data())
def test_a_damaged_message_gets_an_error_or_an_answer_and_never_a_crash(sanitized, data):
    whole = json.dumps({"op": "describe", "x": [1.5, None, True, {"é\n😀": "\\"}], "tensors": []}).encode()
    start = data.draw(st.integers(0, len(whole)))
    damaged = whole[:start] + data.draw(st.sampled_from([b"", b"\\", b"\\u", b'"', b"[" * 99])) + whole[start + 3 :]
    code, (reply,) = replies_to(sanitized, damaged[: data.draw(st.integers(start, len(whole)))] + b"\n")
    assert (code, "version" in reply) == ((1, False) if "error" in reply else (0, True))


def assert_frees_all(launcher, own, sanitized, monkeypatch):
    """Send what a heat has sent to a worker that then ends by itself, which is when the sanitizer looks for leaks."""
    sent = BytesIO()
    with launcher.launch(own) as replicas:
        (worker,) = replicas._workers
        write = worker._write
        monkeypatch.setattr(worker, "_write", lambda message: (write_message(sent, message), write(message)))
        replicas.await_ready()
        replicas.load()
        replicas.first_call()
        block = replicas.warm_up(is_whole=True)
        replicas.read_back()
        assert replicas.ask("time_sessions", protocol.SessionTimes)["seconds"].keys() == own.plan.sessions.keys()
        outputs = replicas.outputs(own.workload.checked_feeds[0])
    code, replies = replies_to(sanitized, sent.getvalue())
    assert (code, len(replies)) == (0, 6)
    return block, outputs


@pytest.mark.parametrize(
    "make",
    [
        decoders.with_past,
        decoders.genai,
        decoders.encoder_decoder,
        decoders.merged_encoder_decoder,
        partial(decoders.stateful, attends=True, sections=True, head="flat"),
        partial(decoders.stateful, head="asked"),
    ],
)
def test_a_generation_gives_the_tokens_and_the_scores_of_python(make, planned, sanitized, monkeypatch, tmp_path):
    keys = {"generate": {"prompt_tokens": 6, "new_tokens": 8}}
    launcher, own, _ = planned("native", model=make(tmp_path / "export"), **keys)
    block, outputs = assert_frees_all(launcher, own, sanitized, monkeypatch)
    assert block.tokens.shape[1] == 7
    assert_like_python(launcher, own, tmp_path, outputs)
    request = own.workload.request(own.workload.feeds[0])
    tokens = []
    for each in (launcher, replace(launcher, target=LocalTarget())):
        plan = own.plan.with_launch(runtime=each.target.runtime(None, True, Progress()))
        with each.started(replace(own, plan=plan)) as replicas:
            asked = request.replace(settings=request.settings | {"with_tokens": True})
            tokens.append(replicas.outputs_of(asked)["generated"].tolist())
    assert tokens[0] == tokens[1]


@pytest.mark.parametrize("update", [None, changing.PLACEHOLDER, changing.WINDOW, changing.GROWING])
def test_a_stream_gives_the_outputs_of_python(update, planned, sanitized, monkeypatch, tmp_path):
    keys = changing.streaming(tmp_path, update) if update else {"model": recurrent(tmp_path / "m.onnx"), "stream": {}}
    launcher, own, _ = planned("native", **keys)
    assert_like_python(launcher, own, tmp_path, assert_frees_all(launcher, own, sanitized, monkeypatch)[1])


def test_each_stream_stays_with_its_caller_and_has_each_chunk_served(planned, tmp_path):
    keys = {"stream": {"every": "50ms"}, "load": {"streams": 3}}
    launcher, own, _ = planned("native", model=recurrent(tmp_path / "m.onnx"), **keys)
    with launcher.started(own) as replicas:
        replicas.warm_up()
        block = replicas.run_block(BlockSpec(0, 0.2, long=True))
    assert (len(block.latency_ms), block.unserved) == (12, 0)


def test_several_clients_call_at_once(planned):
    launcher, own, _ = planned("native", baseline={"intra_threads": 1})
    own = replace(own, workload=own.workload.under(Load(clients=3)))
    (block,) = launcher.heat([own], HeatSize(1, 0, block_s=0.1)).samples[own.name].blocks
    launcher.close()
    assert block.latency_ms.sum() / 1e3 > 2 * block.wall_s


def test_a_call_takes_the_output_of_an_earlier_one(planned, tmp_path):
    launcher, own, _ = planned("native")
    request = own.workload.request(own.workload.feeds[0])
    (first,) = request.calls
    second = first.model_validate(first.model_dump() | {"earlier": {"x": {"call": 0, "name": "h1"}}, "work_ms": 1})
    with launcher.started(own) as replicas:
        twice = replicas.outputs_of(request.replace(calls=(first, second.replace(feed=first.feed))))["h1"]
    weights = [onnx.numpy_helper.to_array(each) for each in onnx.load(own.plan.session.model).graph.initializer]
    np.testing.assert_allclose(twice, np.linalg.multi_dot([read_feed(first)["x"], *weights, *weights]), atol=1e-4)


@pytest.fixture
def spy(tmp_path):
    def build(*flags):
        real, library = f'-DREAL="{installed_library(None).path}"', tmp_path / "libonnxruntime.so"
        source = Path(__file__).with_name("spy.c")
        subprocess.run(["gcc", "-shared", "-fPIC", "-w", real, *flags, source, "-ldl", "-o", library], check=True)
        return str(library)

    return build


def test_xnnpack_and_nnapi_are_given_their_options(spy, targets, tmp_path):
    target, model = targets("native"), str(models.matmuls(tmp_path / "m.onnx"))
    given = {"Xnnpack": {"intra_op_num_threads": "3"}, "Nnapi": {"use_fp16": "1", "use_nchw": "0", "cpu_disabled": "1"}}
    entries = {name: ProviderEntry(name=f"{name}ExecutionProvider", options=own) for name, own in given.items()}
    sessions = {name: SessionPlan(session=Session(model=model, providers=(own,))) for name, own in entries.items()}
    plan = Plan(launch=Launch(runtime=target.runtime(spy(), True, Progress())), sessions=sessions)
    with target.start_worker(plan.launch) as worker:
        worker.ask("load", protocol.Loaded, 60, **load_message(target, plan), replica=0)
    assert re.findall("spy: (.*)", worker._log.at_its_end()) == ["XNNPACK intra_op_num_threads=3", "NNAPI 5"]


def test_a_minimal_build_is_tuned_and_verified_in_ort_format(spy, scenario, tmp_path):
    library, search = spy("-DMINIMAL"), DEFAULTS | {"intra_threads": 1}
    path = scenario(search=search, baseline={"intra_threads": 1})
    run = bench.run(path, target="native", runtimes=[library], out=tmp_path / "results")
    runtime, deploy = run.best.plan.launch.runtime, run.run_dir / "deploy"
    assert (runtime.is_minimal, runtime.is_own_build, run.damage) == (True, True, [])
    assert [file.name for file in deploy.glob("model/model*")] == ["model.ort"]
    assert "model/model.ort" in (deploy / "session.hpp").read_text()
    assert "MatMul" in {*run.profile["op_type"]}
    with pytest.raises(BenchError, match="Name its library with --runtime"):
        bench.verify(deploy, budget="1s")
    assert bench.verify(deploy, runtimes=[library], budget="1s").holds


def elf_for(platform):
    return b"\x7fELF".ljust(18, b"\0") + platform.elf_machine.to_bytes(2, "little")


def test_a_library_is_taken_from_an_android_archive_and_refused_for_another_processor(tmp_path):
    with zipfile.ZipFile(tmp_path / "own.aar", "w") as archive:
        archive.writestr("jni/x86_64/libonnxruntime.so", elf_for(X86_64))
        archive.writestr("jni/arm64-v8a/libonnxruntime.so", elf_for(ANDROID))
    found = library_for(ANDROID, str(tmp_path / "own.aar"), True, Progress())
    assert (found.path.read_bytes(), found.distribution[:24]) == (elf_for(ANDROID), "onnxruntime-android-own-")
    with pytest.raises(BenchError, match="is built for x86-64 Linux, and the target runs 64-bit Arm Linux"):
        library_for(ARM_64, str(installed_library(None).path), True, Progress())
    with pytest.raises(BenchError, match="publishes no library for 32-bit Arm"):
        library_for(ARM_32, None, True, Progress())
    with pytest.raises(BenchError, match="neither a release of ONNX Runtime nor a file"):
        library_for(ARM_64, "onnxruntime-gpu==1.24.2", True, Progress())


def test_androids_library_is_fetched_with_maven(monkeypatch, tmp_path):
    """Maven is faked at its command line, since its registry may be out of reach."""
    with zipfile.ZipFile(tmp_path / "published.zip", "w") as archive:
        archive.writestr("jni/arm64-v8a/libonnxruntime.so", "the library")
    wanted = "--batch-mode --quiet dependency:copy -Dartifact=com.microsoft.onnxruntime:onnxruntime-android:1.22.0:aar"
    script = f'[ "$1 $2 $3 $4" = "{wanted}" ] || {{ echo no such artifact; exit 1; }}'
    (tmp_path / "mvn").write_text(f'#!/bin/sh\n{script}\ncp {tmp_path}/published.zip "${{5#*=}}/a.aar"\n')
    (tmp_path / "mvn").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert library_for(ANDROID, "1.22.0", False, Progress()).path.read_text() == "the library"
    with pytest.raises(BenchError, match="no such artifact"):
        library_for(ANDROID, "9.9.9", False, Progress())


def read_elf(platform):
    program = compiler.worker_for(platform, Progress())
    return subprocess.check_output(["readelf", "--wide", "--all", program], text=True)


@pytest.mark.parametrize("platform", [X86_64, ARM_32])
def test_the_worker_needs_no_glibc_after_2_17(platform):
    facts = read_elf(platform)
    assert f"interpreter: {platform.loader}]" in facts
    assert max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", facts)) == 17


def test_the_worker_for_android_has_the_form_that_its_loader_asks_for():
    facts = read_elf(ANDROID)
    assert "Position-Independent Executable" in facts
    assert "interpreter: /system/bin/linker64]" in facts
    assert sorted(re.findall(r"Shared library: \[(.*)\]", facts)) == ["libc.so", "libdl.so", "libm.so"]
    assert {*re.findall(r"^ *LOAD .* (0x\w+)$", facts, re.MULTILINE)} == {"0x4000"}
    assert not re.search(r"^ *TLS ", facts, re.MULTILINE)
    assert {*re.findall(r" UND (\w+)", facts)} == {*" ".join(compiler.ANDROID_SYMBOLS.values()).split()}
