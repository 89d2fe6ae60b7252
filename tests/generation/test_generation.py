import json
import runpy
import shutil

import jiwer
import numpy as np
import pytest

import bench
from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.core.result import Measured, Result
from bench.fleet.job_files import FileCollector
from bench.jobs.tuning.task_scores import with_task_metrics
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from bench.store.suite import Subject
from tests import models
from tests.conftest import DEFAULTS
from tests.generation import decoders

EXPORTS = [
    decoders.one_file,
    decoders.with_past,
    decoders.genai,
    decoders.encoder_decoder,
    decoders.merged_encoder_decoder,
]
SHORT = {"prompt_tokens": 6, "new_tokens": 8}
ONE = {"baseline": {"intra_threads": 1}}


def prepared(path, tmp_path, **flags):
    job = read_job(path, Flags(**flags), Progress())
    return job, job.prepare_model(tmp_path / "inputs")


def generated(replicas, feed):
    request = replicas.candidate.workload.request(feed)
    request = request.replace(settings=request.settings | {"with_tokens": True})
    return replicas.outputs_of(request)["generated"][0].tolist()


def arrays(workload, feed):
    with np.load(feed) as archive:
        return dict(zip(workload.request(feed).calls[0].inputs, archive.values(), strict=True))


@pytest.mark.parametrize("export", EXPORTS)
def test_the_tokens_are_those_of_decoding_without_a_cache(export, scenario, set_up, tmp_path):
    folder = export(tmp_path / "export")
    setup = set_up(scenario(model=folder, generate=SHORT, **ONE))
    feed = setup.tuner.workload.feeds[0]
    with setup.tuner.executor.started(setup.baseline) as replicas:
        tokens = generated(replicas, feed)
    prompt = arrays(setup.tuner.workload, feed)["input_ids"]
    assert tokens == decoders.without_a_cache(folder, prompt, 8)[0].tolist()
    assert len(set(tokens)) > 2
    assert setup.tuner.workload.generation.in_place is (export is decoders.genai)


@pytest.mark.race
@pytest.mark.slow
@pytest.mark.parametrize("export", [decoders.genai, decoders.encoder_decoder])
def test_a_run_gives_token_times_by_prompt_and_position_and_a_loop_to_deploy(export, scenario, cli, tmp_path):
    folder, generate = export(tmp_path / "export"), {"prompt_tokens": [4, 24], "new_tokens": 8, "batch": 2}
    search = DEFAULTS | {"intra_threads": 1, "spinning": [True, False]}
    path = scenario(model=folder, generate=generate, objective="time_per_token", search=search, **ONE)
    said = cli("run", path, "--json")
    assert said.code == 0, said.out
    best, run = said.json["best"], bench.load(said.json["run_dir"])
    first, each, whole = (
        best["metrics"][f"{key}_ms"]["value"] for key in ("time_to_first_token", "time_per_token", "latency_p50")
    )
    assert first + 7 * each == pytest.approx(whole, rel=0.4)
    assert best["metrics"]["tokens_per_s"]["value"] == pytest.approx(16 * best["metrics"]["throughput_per_s"]["value"])
    assert {shape: len(times) for shape, times in best["token_ms"].items()} == {
        "prompt_tokens=4": 7,
        "prompt_tokens=24": 7,
    }
    assert best["shapes"]["prompt_tokens=24"]["time_to_first_token_ms"]
    assert said.json["decoding"]["cache_mb_per_token"] == 2 * decoders.WIDTH * 4 / 1e6
    assert 0 < said.json["decoding"]["bandwidth_share"] < 1
    stages = (
        {"prompt", "decoding"}
        if export is decoders.genai
        else {"encoder", "first decoder step", "further decoder steps"}
    )
    assert set(run.profile["model"]) == stages
    assert "Time of each token" in (run.run_dir / "report.html").read_text()

    deployed, feed = runpy.run_path(run.run_dir / "deploy" / "session.py"), arrays(run.workload, run.workload.feeds[0])
    del feed["continuation"]
    tokens = np.stack([*deployed["generate"](deployed["create_sessions"](), feed, 5)], axis=1)
    np.testing.assert_array_equal(tokens, decoders.without_a_cache(folder, feed["input_ids"], 5))


def test_perplexity_is_that_of_the_held_out_text(scenario, set_up, tmp_path):
    folder = decoders.with_past(tmp_path / "export")
    decoders.tokenizer(folder)
    lines = decoders.texts(tmp_path / "texts.txt", 8).read_text().splitlines()
    keys = {"data": "texts.txt", "accuracy": {"max_perplexity_rise": "2%"}, "generate": {"new_tokens": 4}}
    setup = set_up(scenario(model=folder, **keys, baseline={"precision": "int8_weights", "block_size": 32}))
    setup.tuner.preparer.build(setup.baseline)
    setup.check.stops_early = False
    found = setup.check.check(setup.baseline).held_out

    session, losses = decoders.ort.InferenceSession(folder / "decoder_model.onnx"), []
    for line in lines[1::2]:
        ids = np.array([[decoders.WORDS.index(word) for word in line.split()]])
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        odds = np.exp(session.run(["logits"], feed)[0][0, :-1].astype(float))
        losses += [*-np.log(odds[np.arange(ids.size - 1), ids[0, 1:]] / odds.sum(-1))]
    assert found.perplexity / (1 + found.perplexity_rise) == pytest.approx(np.exp(np.mean(losses)), rel=1e-3)
    assert found.perplexity_rise != 0


@pytest.mark.slow
@pytest.mark.parametrize("export", [decoders.one_file, decoders.merged_encoder_decoder])
def test_four_bits_keep_a_high_cosine_and_are_refused_for_their_tokens(export, scenario, cli, tmp_path):
    decoders.tokenizer(export(tmp_path / "export"))
    keys = {
        "model": tmp_path / "export",
        "data": str(decoders.texts(tmp_path / "texts.txt")),
        "generate": {"new_tokens": 12},
    }
    flags = ["--set", "precision=int4_weights", "--json"]
    refused = cli("measure", scenario(**keys, accuracy={"min_top1": "97%"}), *flags)
    assert refused.code == 1 and "top-1 agreement" in refused.json["error"]["message"]
    passed = cli("measure", scenario(**keys, accuracy={"min_cosine": 0.5}), *flags).json
    assert "weak_gate" in [warning["code"] for warning in passed["warnings"]]
    assert passed["decoding"]["original_text"].startswith("w") and passed["decoding"]["text"].startswith("w")


def test_texts_are_cut_or_continued_to_the_lengths_that_are_asked_for(scenario, tmp_path):
    decoders.tokenizer(decoders.one_file(tmp_path / "export"))
    (tmp_path / "texts.txt").write_text("w1 w2 w3\nw4 w5\n")
    path = scenario(model=tmp_path / "export", data="texts.txt", generate={"prompt_tokens": [2, 7], "new_tokens": 4})
    workload = prepared(path, tmp_path)[1].workload
    assert [arrays(workload, feed)["input_ids"].tolist() for feed in workload.feeds] == [
        [[1, 2]],
        [[1, 2, 3, 4, 5, 1, 2]],
    ]
    own = prepared(scenario(model=tmp_path / "export", data="texts.txt", generate=True), tmp_path)[1].workload
    assert [shape.label for shape in own.shapes] == ["prompt_tokens=2", "prompt_tokens=3"]


@pytest.mark.race
@pytest.mark.slow
def test_a_sweep_varies_the_prompt_the_new_tokens_and_the_batch(scenario, tmp_path):
    path = scenario(model=decoders.one_file(tmp_path / "export"), generate=SHORT, budget="6s", **ONE)
    table = bench.sweep(path, {"new_tokens": [2, 16], "batch_size": [3], "prompt_tokens": [5]}, out=tmp_path / "out")
    assert table["error"].isna().all()
    assert (table["tokens_per_s"] / table["throughput_per_s"]).tolist() == pytest.approx([6, 48])
    assert table["latency_p50_ms"][1] > 2 * table["latency_p50_ms"][0]


@pytest.mark.slow
def test_two_exports_of_one_model_are_compared_on_one_prompt(scenario, tmp_path):
    sides = [scenario(f"{e.__name__}.json", model=e(tmp_path / e.__name__), generate=SHORT, **ONE) for e in EXPORTS[:2]]
    found = bench.compare(*sides)
    assert found.outputs.changed is False
    assert {"time_per_token", "time_to_first_token"} <= set(found.changes)


def test_a_host_of_a_fleet_gets_all_that_a_folder_stands_for(scenario, tmp_path):
    decoders.tokenizer(decoders.encoder_decoder(tmp_path / "export"))
    path = scenario(model=tmp_path / "export", generate=SHORT, data=str(decoders.texts(tmp_path / "texts.txt")))
    (tmp_path / "export" / "generation_config.json").write_text('{"bos_token_id": 4, "forced_bos_token_id": 5}')
    collector = FileCollector(Flags(), Progress())
    files = collector.collect(Subject(path=str(path)))
    for name, digest in files.files.items():
        (tmp_path / "host" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(collector.paths[digest], tmp_path / "host" / name)
    shutil.rmtree(tmp_path / "export")
    (tmp_path / "texts.txt").unlink()
    workload = prepared(files.opened(tmp_path / "host"), tmp_path)[1].workload
    assert workload.generation.sessions == ["encoder", "decoder", "decoder_with_past"]
    assert arrays(workload, workload.feeds[0])["decoder_input_ids"].tolist() == [[4, 5]]
    assert workload.shapes[0].inputs[0].values == "from data"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"generate": {"prompt_tokens": 60, "new_tokens": 8}}, "beyond the model's context of 64"),
        ({"generate": SHORT, "dims": {"prompt_tokens": 64}}, "beyond the model's context"),
        ({"generate": SHORT, "dims": {"sequence_length": 4}}, "no such size"),
        ({"generate": SHORT, "dims": {"batch": 10**9}}, "the KV cache would take"),
        ({"generate": SHORT, "data": "texts.txt"}, "text needs a tokenizer"),
        ({"generate": {"new_tokens": 1, "prompt_tokens": 4}, "objective": "time_per_token"}, "Give 2 or more"),
        ({"generate": SHORT | {"config": "texts.txt"}}, "neither a model's config.json"),
        ({"generate": SHORT, "batch": {"dim": "batch_size"}}, "Use `generate.batch`"),
        ({"generate": SHORT, "stream": {}}, "cannot go with `generate`"),
        ({"objective": "time_per_token"}, "no time per token without `generate`"),
        ({"constraints": {"tokens_per_s": 5}}, "without `generate`"),
        ({"accuracy": {"max_perplexity_rise": "2%"}}, "needs `generate`"),
    ],
)
def test_bad_input_is_named_before_anything_is_measured(keys, said, scenario, tmp_path):
    decoders.texts(tmp_path / "texts.txt")
    with pytest.raises(BenchError, match=said):
        prepared(scenario(model=decoders.one_file(tmp_path / "export"), **keys), tmp_path)


def test_a_model_that_cannot_generate_alone_is_told_why(scenario, tmp_path):
    split, seq2seq = decoders.with_past(tmp_path / "split"), decoders.encoder_decoder(tmp_path / "seq2seq", merged=True)
    (decoders.genai(tmp_path / "genai") / "genai_config.json").unlink()
    decoders.tokenizer(decoders.one_file(tmp_path / "other"), [*"abc", *decoders.WORDS])
    (tmp_path / "empty").mkdir()
    for model, keys, said in [
        (models.matmuls(tmp_path / "plain.onnx"), {}, "no input is a KV cache"),
        (split / "decoder_with_past_model.onnx", {}, "cannot produce the first token"),
        (seq2seq / "decoder_model_merged.onnx", {}, "needs its encoder"),
        (tmp_path / "genai", {}, "no size for axis 3"),
        (tmp_path / "empty", {}, "neither safetensors weights nor"),
        (tmp_path / "other", {"data": str(decoders.texts(tmp_path / "texts.txt"))}, "vocabulary of 48"),
    ]:
        with pytest.raises(BenchError, match=said):
            prepared(scenario(model=model, generate=SHORT, **keys), tmp_path)


def test_a_decoder_without_generate_is_told_that_it_exists(scenario, cli, tmp_path):
    folder = decoders.one_file(tmp_path / "export")
    job, _ = prepared(scenario(model=folder), tmp_path)
    assert "`generate: " in next(notice.message for notice in job.notices.all if notice.code == "not_generating")
    (folder / "config.json").write_text(json.dumps({"vocab_size": 48}))
    assert cli("init", folder).code == 0
    assert (
        prepared(tmp_path / "export.yaml", tmp_path, dims={"prompt_tokens": 4})[1].workload.generation.new_tokens == 32
    )
    assert cli("inspect", "export.yaml", "--static", "--json").json["operators"]["Softmax"] == 1


@pytest.mark.slow
def test_the_word_error_rate_is_that_of_the_text_that_is_written(scenario, set_up, tmp_path):
    decoders.tokenizer(decoders.encoder_decoder(tmp_path / "export"))
    prompts = decoders.texts(tmp_path / "texts.txt", lines=4).read_text().splitlines()
    (tmp_path / "t.csv").write_text("".join(["text,label\n", *(f"{prompt},{prompt}\n" for prompt in prompts)]))
    setup = set_up(scenario(model=tmp_path / "export", generate=SHORT, data="t.csv"), with_labels=True)
    workload = setup.prepared.workload
    with setup.tuner.executor.started(setup.baseline) as replicas:
        tokens = [generated(replicas, feed) for feed in workload.scored_feeds]
    written = [" ".join(decoders.WORDS[token] for token in own) for own in tokens]
    result = Result(
        verdict="keep_baseline",
        improvement=None,
        baseline=Measured(name="", config={}, plan=setup.baseline.plan, metrics={}),
        best=None,
    )
    found = with_task_metrics(setup, result).task_metric
    assert (found.name, found.original) == ("wer", pytest.approx(jiwer.wer([*workload.task.labels], written)))
    assert "near_chance" in [notice.code for notice in setup.job.notices.all]
