"""What the trials say of the options: the data, and the charts of it."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from bench.core.config import SHARED, show
from bench.core.metric import times
from bench.core.text import counted
from bench.report.charts import COLOURS, GAIN_AXIS, GREY, empty_figure, hover, label
from bench.store.run import RunFolder

MOST_AXES = 7


def option_values(run: RunFolder, trials: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the options that vary, as words. One without effect counts as having its commonest value."""
    names = list(dict.fromkeys(name for trial in run.trial_records for name in trial.config))
    configs = {trial.number: trial.config for trial in run.trial_records}
    table = pd.DataFrame([{n: show(v) for n, v in configs[t].items()} for t in trials["number"]], columns=names)
    models = tuple(f"{name}." for name in (run.record.model.models if run.record.model else ()))
    table = table.fillna({name: SHARED for name in names if name.startswith(models)})
    table = table.loc[:, table.nunique() > 1]
    return table.fillna(table.mode().iloc[0]) if not table.empty else table


def importance(values: pd.DataFrame, gains: pd.Series) -> pd.Series:
    """Each option's share of the variance of log gain that only it explains, in an additive model."""
    logs = np.log(gains.to_numpy(dtype=float))

    def unexplained(names: list[str]) -> float:
        columns = [np.ones(len(logs)), *(pd.get_dummies(values[name]).to_numpy(float) for name in names)]
        design = np.column_stack(columns)
        return float(np.sum((logs - design @ np.linalg.lstsq(design, logs, rcond=None)[0]) ** 2))

    options = list(values.columns)
    least = unexplained(options)
    own = pd.Series({name: max(0.0, unexplained([n for n in options if n != name]) - least) for name in options})
    return (own / (own.sum() or 1.0)).sort_values(ascending=False)


def thread_scaling(trials: pd.DataFrame) -> pd.DataFrame:
    """The best gain at each explicit thread count, for one replica of the model as it is."""
    plain = trials[(trials["replicas"] == 1) & (trials["intra_threads"] > 0) & trials["worst_cosine"].isna()]
    best = plain.groupby(["provider", "intra_threads"])["gain"].max().reset_index()
    return best[best.groupby("provider")["gain"].transform("size") > 1]


def draw_parallel(values: pd.DataFrame, gains: pd.Series) -> go.Figure:
    """A row for each option. Not plotly's parallel coordinates, which need WebGL: print and many viewers lack it."""
    columns = values.iloc[:, :MOST_AXES]
    levels = {name: sorted(set(columns[name]), key=lambda word: (len(word), word)) for name in columns.columns}
    places = np.column_stack([columns[name].map(levels[name].index) / (len(levels[name]) - 1) for name in levels])
    # Spread by gain, so that trials with equal options do not hide each other.
    ranks = gains.rank(pct=True).to_numpy()
    places = np.column_stack([places + 0.06 * (ranks[:, None] - 0.5), (gains - gains.min()) / (np.ptp(gains) or 1)])
    levels["gain"] = [f"{times(gains.min())}x", f"{times(gains.max())}x"]
    drawing = empty_figure("", "", height=110 + 56 * len(levels))
    groups = {"other trials": (ranks <= 0.75, "rgba(127,127,127,0.3)"), "best quarter": (ranks > 0.75, COLOURS[0])}
    for name, (chosen, colour) in groups.items():
        rows = places[chosen]
        ys, xs = [*range(len(levels)), None] * len(rows), [x for row in rows.round(3).tolist() for x in (*row, None)]
        drawing.add_scatter(x=xs, y=ys, mode="lines", line={"color": colour, "width": 1.3}, name=name, hoverinfo="skip")
    # Above and below their row in turn, which leaves each twice the room.
    marks = [
        (n / (len(own) - 1), y, label(word), "bottom" if n % 2 else "top")
        for y, own in enumerate(levels.values())
        for n, word in enumerate(own)
    ]
    x, y, text, sides = zip(*marks, strict=True)
    where = [f"{side} {({0: 'right', 1: 'left'}).get(at, 'center')}" for side, at in zip(sides, x, strict=True)]
    style = {"mode": "markers+text", "marker": {"size": 5, "color": GREY}, "showlegend": False, "hoverinfo": "skip"}
    drawing.add_scatter(x=x, y=y, text=text, textposition=where, **style)
    ticks = {"tickvals": [*range(len(levels))], "ticktext": [*map(label, levels)]}
    drawing.update_yaxes(range=[len(levels) - 0.5, -0.5], **ticks)
    return drawing.update_xaxes(visible=False, range=[-0.05, 1.05])


def draw_scaling(best: pd.DataFrame) -> go.Figure:
    drawing = empty_figure("intra-op threads", GAIN_AXIS, height=280)
    for provider, own in best.groupby("provider"):
        x, y = own["intra_threads"].tolist(), own["gain"].tolist()
        said = hover([f"{provider}, {counted(int(n), 'thread')}: {times(gain)}x"] for n, gain in zip(x, y, strict=True))
        drawing.add_scatter(x=x, y=y, name=label(provider), mode="lines+markers", **said)
    return drawing.update_xaxes(tickvals=sorted(set(best["intra_threads"]))).update_yaxes(rangemode="tozero")
