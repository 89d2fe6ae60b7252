"""What a run says when it has no gain, and the gains that it only offers."""

import json
import re
import shlex

import optuna
import pytest

import bench
from bench.core.interval import Interval
from bench.core.progress import Progress
from bench.core.result import Verdict
from bench.jobs.tuning.alternatives import alternatives
from bench.jobs.tuning.search import open_spaces
from bench.report import advice, conclusion
from tests import models
from tests.conftest import SMALL, needs_two_cpus
from tests.store.test_run import STORED


def without_gain(headroom, verdict="inconclusive", **more):
    record = bench.load(STORED).record
    rival = record.result.best.replace(improvement=Interval(value=1.01, low=0.99, high=headroom))
    fields = {"best": record.result.baseline, "finalists": (rival,), "headroom": headroom, "settling_budget_s": 90}
    return record.replace(
        result=record.result.replace(verdict=Verdict(verdict), worth=(), **fields, **more), scenario={}
    )


@pytest.mark.parametrize(
    ("headroom", "verdict", "said"),
    [
        (1.03, "inconclusive", "no option that was measured gains more than 3% in median latency."),
        (1.0101, "keep_baseline", "no option that was measured gains more than 2% in median latency."),
        (1.0, "keep_baseline", "every option that was measured has a worse median latency."),
    ],
)
def test_headroom_leads_where_no_gain_is_shown(headroom, verdict, said):
    record = without_gain(headroom, verdict)
    assert conclusion.headline(record) == f"Keep the defaults: {said}"
    assert conclusion.headline(record.replace(scenario={"baseline": {"intra_threads": 1}})).startswith(
        "Keep the baseline:"
    )


def test_a_longer_run_is_advised_only_where_much_may_be_left():
    steps = [advice.next_step(without_gain(headroom), STORED) for headroom in (1.03, 1.3)]
    assert (steps[0].startswith("Only a change to the model"), steps[1]) == (True, "Run again with --budget 90s.")


@needs_two_cpus
@pytest.mark.race
@pytest.mark.slow
def test_opportunities_are_measured_and_priced_and_their_steps_work(cli, scenario, tmp_path):
    """One row is bound by reading the weights, so both smaller weights and more rows gain much."""
    fixed = {name: value for name, value in SMALL["search"].items() if name not in ("precision", "max_batch")}
    model = models.matmuls(tmp_path / "m.onnx", 2, 1024, "batch")
    path = scenario(model=model, search=fixed, baseline=SMALL["baseline"], budget="40s")
    answer = cli("run", path, "--json").json
    offered = {each["code"]: each for each in answer["opportunities"]}
    assert answer["best"]["config"]["precision"] == "original"
    assert {"int8", "batching"} <= offered.keys()
    assert all(each["gain"]["low"] > 1 and each["price"] for each in offered.values())
    gate = re.search(r"`accuracy: \{min_cosine: ([\d.]+)\}`", offered["int8"]["next_step"])[1]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"accuracy": {"min_cosine": float(gate)}}))
    assert cli("measure", path, "--set", "precision=int8_dynamic", "--budget", "1s").code == 0
    swept = cli(*shlex.split(offered["batching"]["next_step"])[1:], "--budget", "8s", "--json").json["rows"]
    assert swept[-1]["metrics"]["items_per_s"]["value"] > swept[0]["metrics"]["items_per_s"]["value"]


@needs_two_cpus
@pytest.mark.parametrize(
    ("keys", "codes"),
    [
        ({}, ["int8", "replicas", "batching", "spinning_off"]),
        ({"objective": "throughput"}, ["int8"]),
        ({"load": {"rate": 5}, "accuracy": {"min_cosine": 0.9}}, ["spinning_off"]),
        ({"search": {"precision": "original", "replicas": 1, "spinning": True}}, ["batching"]),
    ],
)
def test_only_what_the_scenario_leaves_open_is_offered(set_up, scenario, keys, codes):
    setup = set_up(scenario(model=models.RANKER, dims={"items": 8}, **keys))
    own = setup.tuner.enter("baseline", setup.baseline)
    assert [each.code for each in alternatives(setup, {"cpu": open_spaces(setup)[0]}, own, [own])] == codes


class Watcher(Progress):
    def __init__(self):
        self.events = []

    def notice(self, notice):
        self.events.append(notice.code)

    def trial(self, trial):
        self.events.append("trial")

    def status(self, left_s, leader):
        if leader:
            self.events.append(leader)


class Counting(optuna.samplers.RandomSampler):
    draws = 0

    def sample_independent(self, *arguments):
        self.draws += 1
        return super().sample_independent(*arguments)


@pytest.mark.slow
def test_a_budget_that_is_too_small_is_named_first_and_so_is_what_it_left_out(scenario, tmp_path):
    levels, watcher = ["all", "extended", "basic", "disabled"], Watcher()
    path = scenario(**SMALL | {"search": SMALL["search"] | {"graph_optimization": levels}})
    run = bench.run(path, out=tmp_path, progress=watcher)
    assert watcher.events[:2] == ["over_budget", "trial"]
    assert "the baseline" in watcher.events
    assert run.trials["graph_optimization"].tolist() == levels[:3]
    (left_out,) = (warning.message for warning in run.record.warnings if warning.code == "values_not_tried")
    assert "under `search` were tried: graph_optimization=disabled." in left_out


@pytest.mark.slow
def test_a_sampler_that_is_handed_in_chooses_the_trials(scenario, tmp_path):
    sampler = Counting(seed=0)
    run = bench.run(scenario(), out=tmp_path, sampler=sampler)
    assert (sampler.draws > 5, len(run.trials) >= 3, len(run.trial_records[1].changes) > 1) == (True, True, True)


def test_an_unknown_sampler_is_refused_with_its_line(cli, tmp_path):
    (tmp_path / "s.yaml").write_text("model: m.onnx\nsampler: tep\n")
    assert "line 2: sampler: there is no sampler 'tep'" in cli("run", "s.yaml").err
