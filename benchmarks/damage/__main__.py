"""Asks `bench compare` about every variant under every gate. It must refuse the damaged ones and accept the good ones.

The right answers are model-labelled: a judge compares each variant with its original by the task's own metric.
"""

import json
import logging
import shutil
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx

from benchmarks.damage.kind import Kind
from benchmarks.damage.kinds import classifiers, decoders, detectors, embedders, heads, segmenters, streams, voices
from benchmarks.harness import OUT, bench

BUILDERS = (
    *(detectors.yolov8, detectors.yolov5, detectors.nms_inside, detectors.top_k, detectors.detr),
    *(segmenters.segmenter, segmenters.mask),
    *(embedders.token_embedder, embedders.pooled_embedder),
    *(classifiers.logit_classifier, classifiers.probability_classifier),
    *(decoders.decoder, decoders.merged_decoder),
    *(streams.voice_activity, streams.enhancer),
    *(heads.second_head, heads.small_beside_large, heads.large_offset),
    voices.voice,
)
KINDS = {build.__name__: build for build in BUILDERS}
Verdict = Literal["accepted", "refused", "failed"]


@dataclass(frozen=True)
class Variant:
    kind: str
    name: str
    is_damaged: bool
    figure: str
    """The judge's metric and its value."""

    @property
    def right_verdict(self) -> Verdict:
        return "refused" if self.is_damaged else "accepted"

    def __str__(self) -> str:
        return f"{self.kind} {self.name} ({'damaged' if self.is_damaged else 'good'}, {self.figure})"


def judged(name: str, kind: Kind) -> Iterator[Variant]:
    """Ends the benchmark where a variant is not clearly what it was meant to be."""
    for is_damaged, models in ((False, kind.good), (True, kind.damaged)):
        for variant_name, model in models.items():
            figure = kind.judge.measure(kind.original, model, kind.samples)
            variant = Variant(name, variant_name, is_damaged, f"{kind.judge.metric} {figure:.3f}")
            if not kind.judge.confirms(figure, is_damaged):
                limits = f"{kind.judge.good} is good and {kind.judge.damaged} is damaged"
                raise SystemExit(f"The benchmark is wrong: the judge does not confirm {variant}, where {limits}.")
            yield variant


def write(kind: Kind, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "samples").mkdir(parents=True)
    for number, sample in enumerate(kind.samples):
        np.savez(folder / "samples" / f"{number:03}.npz", allow_pickle=False, **sample)
    for name, model in ({"original": kind.original} | kind.good | kind.damaged).items():
        onnx.save(model, folder / f"{name}.onnx")


def ask_bench(kind: Kind, folder: Path, variant: str, gate: dict[str, Any]) -> tuple[Verdict, str]:
    """The verdict and its reason. A comparison that fails is neither a refusal nor an acceptance."""
    shared = {"data": "samples", "accuracy": gate, "baseline": {"intra_threads": 1}, "budget": "1s"} | kind.scenario
    old, new = folder / "old.json", folder / "new.json"
    old.write_text(json.dumps({"model": "original.onnx"} | shared), encoding="utf-8")
    new.write_text(json.dumps({"model": f"{variant}.onnx"} | shared), encoding="utf-8")
    try:
        answer = bench("compare", old, new).answer
    except SystemExit as failure:
        return "failed", str(failure)
    if error := answer["old"]["error"] or answer["new"]["error"]:
        return "failed", str(error)
    if problem := (answer.get("quality") or {}).get("problem"):
        return "refused", problem
    return "accepted", ""


def is_right(kind: Kind, folder: Path, variant: Variant) -> bool:
    """Whether bench gives the right verdict under every gate. It prints a line for each."""
    verdicts = []
    for gate in kind.gates:
        verdict, reason = ask_bench(kind, folder, variant.name, gate)
        mark = "right" if verdict == variant.right_verdict else "WRONG"
        keys = ", ".join(f"{key}: {value}" for key, value in gate.items())
        print(f"{mark}  {variant} under {{{keys}}}: {verdict}. {reason}".rstrip(), flush=True)
        verdicts.append(verdict)
    return set(verdicts) == {variant.right_verdict}


def print_totals(results: dict[Variant, bool]) -> None:
    for target, is_damaged in (("damaged_refused", True), ("good_accepted", False)):
        own = [variant for variant in results if variant.is_damaged == is_damaged]
        wrong = [f"{variant.kind} {variant.name}" for variant in own if not results[variant]]
        figures = f"{len(own) - len(wrong)} of {len(own)} variants, under each of their gates"
        print(f"MISSED {target}: {figures}; not {', '.join(wrong)}" if wrong else f"met    {target}: {figures}")


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.damage", description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"Default: all of {', '.join(KINDS)}.")
    parser.add_argument("--variant", action="append", help="Ask only about variants of this name. Repeatable.")
    parser.add_argument("--judges-only", action="store_true", help="Write and judge the variants, and ask nothing.")
    arguments = parser.parse_args()
    if unknown := set(arguments.kinds) - set(KINDS):
        parser.error(f"There is no kind {', '.join(sorted(unknown))}. Choose from {', '.join(KINDS)}.")
    # ORT's quantizers log advice for each model.
    logging.disable(logging.WARNING)
    results = {}
    for name in arguments.kinds or KINDS:
        kind, folder = KINDS[name](), OUT / "damage" / name
        write(kind, folder)
        for variant in list(judged(name, kind)):
            if arguments.judges_only:
                print(variant, flush=True)
            elif not arguments.variant or variant.name in arguments.variant:
                results[variant] = is_right(kind, folder, variant)
    if arguments.judges_only:
        return
    if not results:
        parser.error("No variant has that name. --judges-only lists them.")
    print_totals(results)
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
