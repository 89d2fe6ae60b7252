"""The Metric table, by the name under which the Provider contract first offered it."""

from bench.core.metric import Metric

Objective = Metric
