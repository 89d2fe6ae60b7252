"""The report's size and speed, on a real BERT run and on one with 2,000 trials."""

import json
import shutil
import time
from functools import cache
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, sync_playwright

from benchmarks.harness import OUT, SCENARIOS, bench, run_targets

LOADS = 7


@cache
def _bert() -> Path:
    earlier = sorted(path.parent for path in OUT.glob("bert-2*/study.log"))
    return earlier[0] if earlier else Path(bench("run", SCENARIOS / "bert.yaml", "--out", OUT).answer["run_dir"])


def _drawn(browser: Browser, page_file: Path) -> tuple[float, float]:
    """The seconds to draw every chart, and to sort the table, with nothing cached."""
    with browser.new_context() as context:
        page = context.new_page()
        time.sleep(1)  # The browser goes on starting up after it has answered.
        began = time.monotonic()
        page.goto(page_file.as_uri())
        page.wait_for_selector("body[data-drawn]")
        drawn = time.monotonic()
        page.get_by_role("button", name="outcome").click()
        return drawn - began, time.monotonic() - drawn


def _measured(folder: Path) -> tuple[float, ...]:
    """The page's MB, and the seconds to build, draw and sort it."""
    built, page = bench("report", folder), folder / "report.html"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        drawn_s, sorted_s = np.median([_drawn(browser, page) for _ in range(LOADS)], axis=0)
    return page.stat().st_size / 1e6, built.wall_s, drawn_s, sorted_s


def _words(figures: tuple[float, ...]) -> str:
    return "{:.1f} MB, built in {:.1f} s, drawn in {:.2f} s, sorted in {:.1f} s".format(*figures)


def bert_report() -> tuple[bool, str]:
    figures = _measured(_bert())
    return figures[0] < 8 and figures[1] < 5, _words(figures)


def two_thousand_trials() -> tuple[bool, str]:
    folder = shutil.copytree(_bert(), OUT / "many", dirs_exist_ok=True, ignore=shutil.ignore_patterns("deploy"))
    trials = [json.loads(line) for line in (_bert() / "trials.jsonl").read_text().splitlines()]
    (folder / "trials.jsonl").write_text(
        "".join(json.dumps(trials[n % len(trials)] | {"number": n}) + "\n" for n in range(2000))
    )
    figures = _measured(folder)
    return figures[0] < 15 and figures[2] < 5 and figures[3] < 2, _words(figures)


if __name__ == "__main__":
    run_targets(bert_report, two_thousand_trials)
