"""Find a program that makes its sessions again and again, which costs more than any option gains."""

import json
from collections import Counter
from collections.abc import Mapping

from bench.core.result import Notice
from bench.core.text import counted
from bench.jobs.record_log import Recording
from bench.store.folders import whole_lines

# A model with fewer sessions in one process may need them all, for its threads or its options.
LEAST_SESSIONS = 4
# The share of the command's time from which making them again is worth a warning.
NOTABLE_SHARE = 0.1


def repeated_sessions(recording: Recording, names: Mapping[str, str], wall_s: float) -> Notice | None:
    """`names` has the name of each model that is kept, by its key in the recording."""
    worst: tuple[float, str, list[list[str]]] | None = None
    for log in (recording.folder / "creations").iterdir():
        made = [json.loads(line) for line in whole_lines(log)]
        for model in names:
            again = [(seconds, lines) for key, seconds, lines in made if key == model][1:]
            wasted_s = sum(seconds for seconds, _ in again)
            if len(again) + 1 >= LEAST_SESSIONS and wasted_s > (worst[0] if worst else NOTABLE_SHARE * wall_s):
                worst = wasted_s, model, [lines for _, lines in again]
    if worst is None:
        return None
    wasted_s, model, places = worst
    place = Counter(", called from ".join(lines) for lines in places).most_common(1)[0][0]
    calls = counted(int(recording.totals["count"][model]), "call")
    seen = f"The program makes a new session of {names[model]} {len(places) + 1} times for {calls}, at {place}."
    cost = f"That took {min(1.0, wasted_s / wall_s):.0%} of its time, which no option can win back."
    return Notice(code="session_per_call", message=f"{seen} {cost} Make the session once, and keep it.")
