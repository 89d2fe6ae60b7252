"""Cut a program's calls into requests, and choose a few that stand for them all."""

import math

import numpy as np
import pandas as pd

# A block of a race makes each request once. So there are no more than take this long together, and this many at most.
CYCLE_S, MOST_REQUESTS = 0.5, 5
# A longer request keeps every second or third call of each model, and so on.
LONGEST_S, MOST_CALLS = 0.5, 100
# Idle threads stop spinning within this time, so a longer gap changes nothing more.
LONGEST_GAP_MS = 50.0
# Less is the call's own overhead, or the scheduler's.
LEAST_WORK_MS, LEAST_WAIT_MS = 0.05, 0.5


def typical_requests(calls: pd.DataFrame) -> list[pd.DataFrame]:
    """Return a table for each, with every call's `model`, input `size`, and the `work_ms` and `wait_ms` before it."""
    cut = pd.concat(map(_number_requests, _callers(calls)))
    requests = cut.groupby(["caller", "request"]).indices
    times = (cut["ended"] - cut["began"]).to_numpy() / 1e9
    rows = sorted(requests.values(), key=lambda own: times[own].sum())
    count = int(np.clip(CYCLE_S // times[rows[len(rows) // 2]].sum(), 1, min(MOST_REQUESTS, len(rows))))
    chosen = [cut.iloc[rows[int((part + 0.5) * len(rows) / count)]] for part in range(count)]
    for model in calls["model"].unique():
        if not any(model in {*request["model"]} for request in chosen):
            is_own = (cut["model"] == model).to_numpy()
            having = [own for own in rows if is_own[own].any()]
            chosen.append(cut.iloc[having[len(having) // 2]])
    chosen = [*map(_subsampled, chosen)]
    # Equal requests would only make each block longer. The slowest of them is often one that other load has held up.
    if len({(*own["model"], *own["size"]) for own in chosen}) == 1:
        return [sorted(chosen, key=lambda own: own[["work_ms", "wait_ms"]].sum().sum())[(len(chosen) - 1) // 2]]
    return chosen


def _callers(calls: pd.DataFrame) -> list[pd.DataFrame]:
    """Split the calls by thread. Threads that each have one model hand a request on, and count as one caller."""
    threads = [own.assign(caller=n) for n, (_, own) in enumerate(calls.groupby(["process", "thread"]))]
    return threads if any(own["model"].nunique() > 1 for own in threads) else [calls.assign(caller=0)]


def _number_requests(calls: pd.DataFrame) -> pd.DataFrame:
    """A request begins where the program comes back to the first model that it ever comes back to."""
    models, before = calls["model"], calls[["ended", "cpu_after", "sleeps_after", "thread"]].astype("Int64").shift()
    changes = models != models.shift()
    returns = models[changes][lambda own: own.duplicated(keep=False)]
    begins = changes & (models == returns.iloc[0]) if len(returns) else pd.Series(models.nunique() == 1, models.index)
    gap_ms = ((calls["arrived"] - before["ended"]) / 1e6).fillna(0).clip(lower=0).mask(begins, 0).astype(float)
    is_same_thread = (calls["thread"] == before["thread"]).fillna(False)
    work_ms = ((calls["cpu_before"] - before["cpu_after"]) / 1e6).where(is_same_thread, 0).astype(float).clip(0, gap_ms)
    # A thread that never slept has only waited for a CPU, which other load had.
    has_slept = ~is_same_thread | (calls["sleeps_before"] != before["sleeps_after"]).fillna(True)
    wait_ms = (gap_ms - work_ms).where(has_slept, 0)
    return calls.assign(
        request=begins.cumsum(),
        work_ms=work_ms.clip(upper=LONGEST_GAP_MS).where(work_ms >= LEAST_WORK_MS, 0.0),
        wait_ms=wait_ms.clip(upper=LONGEST_GAP_MS).where(wait_ms >= LEAST_WAIT_MS, 0.0),
    )


def _subsampled(request: pd.DataFrame) -> pd.DataFrame:
    seconds = (request["ended"] - request["began"]).sum() / 1e9 + request[["work_ms", "wait_ms"]].sum().sum() / 1e3
    stride = max(math.ceil(len(request) / MOST_CALLS), round(seconds / LONGEST_S))
    return request[request.groupby("model").cumcount() % stride == 0]
