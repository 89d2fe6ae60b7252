"""Samples with labels: what the labels say, and the built-in metrics that hold an output against them."""

from typing import NamedTuple

from bench.core.interval import Interval
from bench.core.metric import figure
from bench.core.record import Record


class Definition(NamedTuple):
    label: str
    higher_is_better: bool
    is_share: bool = True


TASK_METRICS = {
    "accuracy": Definition("accuracy", True),
    "f1": Definition("F1", True),
    "mae": Definition("mean absolute error", False, is_share=False),
    "wer": Definition("word error rate", False),
}


# The output of a generation that holds the tokens which the model writes by itself.
GENERATED = "generated"


class Task(Record):
    metric: str
    output: str
    labels: tuple[str, ...]
    """One for each sample: a class's number or name, a number, or a text."""
    are_names_folded: bool = True
    """Earlier releases stored a class's name without its case and punctuation, and had no such key."""
    classes: int | None = None
    """The number of classes, where the output has a score for each."""
    label_offset: int | None = None
    """What was added to each class's number. None where the model's own names gave the classes."""
    is_probability: bool = False
    """Whether a single score is one, and so divides two classes at 0.5 and not at 0."""
    vocabulary: tuple[str, ...] = ()
    """What each token of a CTC model writes."""
    tokenizer: str | None = None
    """The file that turns generated tokens into text."""
    end_tokens: tuple[int, ...] = ()
    is_asked_for: bool = True
    """Whether the scenario names labels or a metric. Otherwise an output that does not fit is no error."""


class TaskMetric(Record):
    """The scores of the original model and of another, on the same samples."""

    name: str
    original: float
    recommended: float
    difference: Interval
    """`recommended` less `original`, with its 95% interval."""
    samples: int
    model: str | None = None

    @property
    def drop(self) -> Interval:
        """The difference, turned so that above 0 is worse whichever way the metric runs."""
        own = self.difference
        if TASK_METRICS[self.name].higher_is_better:
            return Interval(value=0 - own.value, low=0 - own.high, high=0 - own.low)
        return own

    def show(self, value: float) -> str:
        return f"{value:.1%}" if TASK_METRICS[self.name].is_share else figure(value)

    def show_change(self, value: float) -> str:
        return f"{100 * value:+.1f}" if TASK_METRICS[self.name].is_share else f"{value:+.3g}"

    @property
    def moved(self) -> str:
        return f"{TASK_METRICS[self.name].label} goes from {self.show(self.original)} to {self.show(self.recommended)}"

    def __str__(self) -> str:
        change, low, high = (self.show_change(end) for _, end in self.difference)
        unit = " points" if TASK_METRICS[self.name].is_share else ""
        return f"{self.moved} ({change}{unit}, 95% interval {low} to {high})"
