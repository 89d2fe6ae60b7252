"""How far a lossy Plan may stray from the original model, and how far one did."""

from pydantic import Field

from bench.core.record import Record
from bench.core.task import TaskMetric

FAILS = 1e9
# The worst of one set of samples is as likely as not to be beaten in the next, so selection aims inside the gate.
SAFE_SHARE = 0.8


class Guard(Record):
    """A figure that must hold whichever gate the scenario names. It is 1 where nothing has changed."""

    what: str
    """Such as "the similarity of channels 4 to 11 of 'output0'"."""
    value: float
    least: float

    @property
    def used(self) -> float:
        return _share(1 - self.value, 1 - self.least)


class Score(Record):
    samples: int
    worst_cosine: float | None = None
    max_error: float | None = None
    """It and `worst_cosine` are taken over every float output of every sample."""
    top1: float | None = None
    """The share of positions at which an output picks the same class, in the output where that is lowest."""
    detections: float | None = None
    """The F1 of the detections against the original's."""
    neighbors: float | None = None
    """The share of each sample's ten nearest neighbours that are still among them."""
    metric_drop: float | None = None
    task: TaskMetric | None = None
    perplexity: float | None = None
    perplexity_rise: float | None = None
    """A generation's rise over the original's perplexity: 0.02 is 2%. Its `top1` is that of the next token."""
    stages: dict[str, str] = Field(default_factory=dict)
    """What a figure was taken from where that is not the whole: the matched rows, or a worse stage or output."""
    guard: Guard | None = None
    """The guard that is nearest to its limit, or furthest beyond it."""
    distortion: float = 0.0
    """1 less the mean similarity of the most changed part of any output. It ranks finely where other figures tie."""
    others_differ: bool = False
    """Whether an output that is not float differs."""
    problem: str | None = None
    """A fault that fails every gate, such as a missing output."""
    model: str | None = None
    """Under `models`, the model that uses most of its allowance. The figures are its own."""

    def __str__(self) -> str:
        if self.problem:
            return self.named(self.problem)
        figures = [self.words(name) for name in FIGURES if getattr(self, name) is not None]
        if self.metric_drop is not None and not (self.task and self.metric_drop == self.task.drop.value):
            figures.append(f"metric drop {self.metric_drop:.3g}")
        if self.task:
            figures.append(str(self.task))
        if self.perplexity_rise is not None:
            figures.append(f"{self.perplexities()} ({self.perplexity_rise:+.1%})")
        # Where it is no lower than the cosine, a guard has nothing to add.
        if self.guard and self.guard.value < (self.worst_cosine or 1) - 0.001:
            figures.append(f"{self.guard.what} is {self.guard.value:.4f}")
        return self.named(", ".join(figures))

    def words(self, figure: str) -> str:
        return FIGURES[figure].format(getattr(self, figure)) + self._stage(figure)

    def perplexities(self) -> str:
        own = self.perplexity or 0.0
        return f"perplexity{self._stage('perplexity')} from {own / (1 + (self.perplexity_rise or 0)):.4g} to {own:.4g}"

    def named(self, words: str) -> str:
        return f"{words} for {self.model}" if self.model else words

    def _stage(self, figure: str) -> str:
        return f" in {self.stages[figure]}" if figure in self.stages else ""


FIGURES = {
    "worst_cosine": "worst cosine {:.4f}",
    "max_error": "largest error {:.3g}",
    "top1": "top-1 agreement {:.1%}",
    "detections": "detection F1 {:.1%}",
    "neighbors": "neighbour overlap {:.1%}",
}


class Gate(Record):
    min_cosine: float | None = None
    max_error: float | None = None
    min_top1: float | None = None
    min_detections: float | None = None
    min_neighbors: float | None = None
    metric: str | None = None
    """FILE:FUNCTION."""
    metric_sha256: str | None = None
    task_metric: str | None = None
    """The name of a built-in metric, which takes the place of `metric`."""
    max_drop: float = 0.0
    max_perplexity_rise: float | None = None
    models: dict[str, "Gate"] = Field(default_factory=dict)
    """The gate of each model that has one, in a scenario with `models`."""

    def of(self, model: str | None) -> "Gate":
        return self.models.get(model or "", self)

    def covers(self, model: str | None) -> bool:
        return not self.models or model in self.models

    @property
    def is_empty(self) -> bool:
        """Whether it names no limit, so that only the guards apply."""
        return self == Gate()

    def used(self, score: Score) -> float:
        """The largest share of an allowance that the score uses. Above 1 it fails."""
        return max(self.of(score.model)._shares(score).values(), default=0.0)

    def miss(self, score: Score) -> str | None:
        missed = [words for words, share in self.of(score.model)._shares(score).items() if share > 1]
        return score.named("; ".join(missed)) if missed else None

    def _shares(self, score: Score) -> dict[str, float]:
        """The share of each allowance that is used, keyed by the message for missing it."""
        if score.problem:
            return {score.problem: FAILS}
        shares = {}
        if self.min_cosine is not None and score.worst_cosine is not None:
            words = f"{score.words('worst_cosine')} is below {self.min_cosine:g}"
            shares[words] = _share(1 - score.worst_cosine, 1 - self.min_cosine)
        if self.max_error is not None and score.max_error is not None:
            shares[f"{score.words('max_error')} is above {self.max_error:g}"] = _share(score.max_error, self.max_error)
        agreements = {"top1": self.min_top1, "detections": self.min_detections, "neighbors": self.min_neighbors}
        for figure, least in agreements.items():
            if least is not None and (value := getattr(score, figure)) is not None:
                shares[f"{score.words(figure)} is below {least:.1%}"] = _share(1 - value, 1 - least)
        if score.metric_drop is not None:
            words = f"the metric drops by {score.metric_drop:.3g}, more than {self.max_drop:g}"
            if self.task_metric and (task := score.task):
                words = f"{task.moved}, which is worse by more than {task.show(self.max_drop)}"
            shares[words] = _share(score.metric_drop, self.max_drop)
        if self.max_perplexity_rise is not None and (rise := score.perplexity_rise) is not None:
            words = f"{score.perplexities()} is a rise of {rise:.1%}, more than {self.max_perplexity_rise:.1%}"
            shares[words] = _share(rise, self.max_perplexity_rise)
        allowances = (self.min_top1, self.min_detections, self.metric, self.task_metric)
        if score.others_differ and not self.is_empty and all(key is None for key in allowances):
            shares["an output that is not float differs, which only `min_top1` or `metric` can allow"] = FAILS
        # A part's similarity follows the cosine, so it is named only where it is the one that fails.
        if (guard := score.guard) and max(shares.values(), default=0.0) <= 1:
            shares[f"{guard.what} is {guard.value:.4f}, which is below {guard.least:g}"] = guard.used
        return shares


def _share(loss: float, allowance: float) -> float:
    return min(FAILS, max(0.0, loss - 1e-12) / max(allowance, 1e-15))
