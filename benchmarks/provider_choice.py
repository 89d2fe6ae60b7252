"""Several providers in one run."""

from benchmarks.harness import bench, gain_words, long_race, run_targets, scenario_for, tune


def picks_the_faster_provider() -> tuple[bool, str]:
    scenario = scenario_for("ocr-rec") | {"budget": "60s"}
    answer = tune(scenario).answer
    both = all(answer["providers"][name]["status"] == "measured" for name in ("cpu", "openvino"))
    openvino = next((f["config"] for f in answer["finalists"] if f["config"]["provider"] == "openvino"), None)
    defaults = {"provider": "openvino", "intra_threads": 0, "affinity": "none", "graph_optimization": "all"}
    race = long_race(scenario, openvino or defaults | {"openvino.hint": "latency", "openvino.cache": False})
    faster = "openvino" if race["low"] > 1.02 else "cpu" if race["high"] < 1.02 else "either"
    picked = answer["best"]["config"]["provider"]
    figures = f"picked {picked}, {gain_words(answer['improvement'])}; in a long race OpenVINO gives {gain_words(race)}"
    return both and faster in (picked, "either"), figures


def finds_providers_quickly() -> tuple[bool, str]:
    bench("runtimes", "prepare")
    run = bench("doctor")
    usable = [name for name, found in run.answer["providers"].items() if found["usable"]]
    return run.wall_s < 5, f"`bench doctor` finds {', '.join(usable)} in {run.wall_s:.1f} s"


if __name__ == "__main__":
    run_targets(picks_the_faster_provider, finds_providers_quickly)
