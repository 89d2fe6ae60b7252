"""How far a lossy Plan may stray from the original model, and how far one did."""

from pydantic import Field

from bench.core.record import Record
from bench.core.task import TaskMetric


class Score(Record):
    samples: int
    worst_cosine: float | None = None
    max_error: float | None = None
    """Both over every float output of every sample."""
    top1: float | None = None
    """The share of positions at which the first output picks the same class."""
    metric_drop: float | None = None
    task: TaskMetric | None = None
    """Where the samples have labels."""
    perplexity: float | None = None
    perplexity_rise: float | None = None
    """Of a generation, over the original's: 0.02 is 2%. Its `top1` is that of the next token."""
    others_differ: bool = False
    """Whether an output that is not float does."""
    problem: str | None = None
    """What no figure can excuse."""
    model: str | None = None
    """Under `models`, the one that uses most of its allowance. The figures are its own."""

    def __str__(self) -> str:
        figures = {
            "worst cosine {:.4f}": self.worst_cosine,
            "largest error {:.3g}": self.max_error,
            "top-1 agreement {:.1%}": self.top1,
            "metric drop {:.3g}": None if self.task and self.metric_drop == self.task.drop.value else self.metric_drop,
            "{}": self.task,
            self.perplexities() + " ({:+.1%})": self.perplexity_rise,
        }
        found = ", ".join(text.format(value) for text, value in figures.items() if value is not None)
        return self.named(self.problem or found)

    def perplexities(self) -> str:
        own = self.perplexity or 0.0
        return f"perplexity from {own / (1 + (self.perplexity_rise or 0)):.4g} to {own:.4g}"

    def named(self, words: str) -> str:
        return f"{words} for {self.model}" if self.model else words


class Gate(Record):
    min_cosine: float | None = None
    max_error: float | None = None
    min_top1: float | None = None
    metric: str | None = None
    """FILE:FUNCTION."""
    metric_sha256: str | None = None
    task_metric: str | None = None
    """In its place, a built-in one."""
    max_drop: float = 0.0
    max_perplexity_rise: float | None = None
    models: dict[str, "Gate"] = Field(default_factory=dict)
    """Of a scenario with `models`: the gate of each that has one."""

    def of(self, model: str | None) -> "Gate":
        return self.models.get(model or "", self)

    def used(self, score: Score) -> float:
        """The largest share of an allowance that the score uses. Above 1 it fails."""
        return max(self.of(score.model)._shares(score).values(), default=0.0)

    def miss(self, score: Score) -> str | None:
        missed = [words for words, share in self.of(score.model)._shares(score).items() if share > 1]
        return score.named("; ".join(missed)) if missed else None

    def _shares(self, score: Score) -> dict[str, float]:
        if score.problem:
            return {score.problem: FAILS}
        shares = {}
        if self.min_cosine is not None and score.worst_cosine is not None:
            words = f"worst cosine {score.worst_cosine:.4f} is below {self.min_cosine:g}"
            shares[words] = _share(1 - score.worst_cosine, 1 - self.min_cosine)
        if self.max_error is not None and score.max_error is not None:
            words = f"largest error {score.max_error:.3g} is above {self.max_error:g}"
            shares[words] = _share(score.max_error, self.max_error)
        if self.min_top1 is not None and score.top1 is not None:
            words = f"top-1 agreement {score.top1:.1%} is below {self.min_top1:.1%}"
            shares[words] = _share(1 - score.top1, 1 - self.min_top1)
        if score.metric_drop is not None:
            words = f"the metric drops by {score.metric_drop:.3g}, more than {self.max_drop:g}"
            if self.task_metric and (task := score.task):
                words = f"{task.moved}, which is worse by more than {task.show(self.max_drop)}"
            shares[words] = _share(score.metric_drop, self.max_drop)
        if self.max_perplexity_rise is not None and (rise := score.perplexity_rise) is not None:
            words = f"{score.perplexities()} is a rise of {rise:.1%}, more than {self.max_perplexity_rise:.1%}"
            shares[words] = _share(rise, self.max_perplexity_rise)
        if score.others_differ and self.min_top1 is None and not (self.metric or self.task_metric):
            shares["an output that is not float differs, which only `min_top1` or `metric` can allow"] = FAILS
        return shares


FAILS = 1e9
# The worst of one set of samples is as likely as not to be beaten in the next, so selection aims inside the gate.
SAFE_SHARE = 0.8


def _share(loss: float, allowance: float) -> float:
    return min(FAILS, max(0.0, loss - 1e-12) / max(allowance, 1e-15))
