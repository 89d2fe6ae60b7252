"""What the screened trials say of the options: the data, and the charts of it."""

from html import escape

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from bench.core.config import SHARED, show
from bench.core.metric import times
from bench.report.charts import COLOURS, empty_figure
from bench.store.run import Run

MOST_AXES = 7


def option_values(run: Run, trials: pd.DataFrame) -> pd.DataFrame:
    """As words, for the options that vary. One without effect counts as having its commonest value."""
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
    """As lines, since plotly's own parallel coordinates need WebGL, which print and many viewers lack."""
    columns = values.iloc[:, :MOST_AXES]
    levels = {name: sorted(set(columns[name]), key=lambda word: (len(word), word)) for name in columns.columns}
    heights = np.column_stack([columns[name].map(levels[name].index) / (len(levels[name]) - 1) for name in levels])
    # Spread by gain, so that trials with equal options do not hide each other.
    ranks = gains.rank(pct=True).to_numpy()
    heights = np.column_stack([heights + 0.06 * (ranks[:, None] - 0.5), (gains - gains.min()) / (np.ptp(gains) or 1)])
    levels["gain"] = [f"{times(gains.min())}x", f"{times(gains.max())}x"]
    figure = empty_figure("", "", height=380)
    groups = {"the others": (ranks <= 0.75, "rgba(127,127,127,0.3)"), "the best quarter": (ranks > 0.75, COLOURS[0])}
    for name, (chosen, colour) in groups.items():
        rows = heights[chosen]
        xs, ys = [*range(len(levels)), None] * len(rows), [y for row in rows.round(3).tolist() for y in (*row, None)]
        figure.add_scatter(x=xs, y=ys, mode="lines", line={"color": colour, "width": 1.3}, name=name, hoverinfo="skip")
    labels = [(x, n / (len(own) - 1), escape(w)) for x, own in enumerate(levels.values()) for n, w in enumerate(own)]
    x, y, text = zip(*labels, strict=True)
    beside = [height + (0.08 if height else -0.08) for height in y]
    figure.add_scatter(x=x, y=beside, text=text, mode="text", showlegend=False, hoverinfo="skip")
    figure.update_xaxes(
        tickvals=[*range(len(levels))], ticktext=[*map(escape, levels)], range=[-0.5, len(levels) - 0.5]
    )
    return figure.update_yaxes(visible=False)


def draw_scaling(best: pd.DataFrame) -> go.Figure:
    figure = empty_figure("threads for one operator", "gain over the baseline (x)", height=280)
    for provider, own in best.groupby("provider"):
        figure.add_scatter(
            x=own["intra_threads"].tolist(), y=own["gain"].tolist(), name=escape(str(provider)), mode="lines+markers"
        )
    return figure.update_xaxes(tickvals=sorted(set(best["intra_threads"]))).update_yaxes(rangemode="tozero")
