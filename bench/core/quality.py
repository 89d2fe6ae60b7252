"""How a Plan's answers compare with the original's. One check gives it, for every command."""

from bench.core.accuracy import Score
from bench.core.errors import first_few
from bench.core.record import Record


class Doubt(Record):
    """Why a comparison that finds no fault still does not show that the answers are the same."""

    code: str
    """The code of its warning."""
    reason: str
    next_step: str

    @property
    def message(self) -> str:
        return f"{self.reason[0].upper()}{self.reason[1:]}. {self.next_step}."


class Quality(Record):
    outputs: tuple[str, ...]
    against: str
    samples: int
    extent: str
    """How much was compared, such as "6 streams of 11,250 chunks in all"."""
    worst: str
    """The worst result, in words."""
    problem: str | None = None
    """How the outputs miss the tolerance or the gate. The comparison ends there."""
    unproven: Doubt | None = None
    score: Score | None = None
    held_out: Score | None = None
    """Where a gate judged the outputs: the figures on all samples, and on those that nothing was tuned on."""
    on_the_command: str | None = None
    """What the same comparison found in a run of the user's program."""

    @property
    def is_shown(self) -> bool:
        """Whether the answers were compared, and passed."""
        return not (self.problem or self.unproven)

    def __str__(self) -> str:
        if not self.outputs:
            line = f"No output could be compared: {self.problem}." if self.problem else "No output could be compared."
        else:
            names = first_few(f"'{name}'" for name in self.outputs)
            line = f"Compared {names} with {self.against} on {self.extent}: {self.problem or self.worst}."
        if self.on_the_command:
            line += f" {self.on_the_command}"
        if self.unproven and not self.problem:
            line += f" That is no proof, since {self.unproven.reason}."
        return line
