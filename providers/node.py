"""ORT's CPU kernels, as onnxruntime-node offers them."""

from bench.core.config import Config
from bench.core.provider import Choices, Context, Provider

from .cpu import Cpu

NOT_IN_JAVASCRIPT = ("replicas", "affinity", "numa", "arena_shrinkage", "load_from", "max_batch")


def first_lacking(provider: Provider, names: tuple[str, ...], config: Config, context: Context) -> str | None:
    """Say which of these options the Config sets, although the runtime does not have it."""
    for name in names:
        if name in config and config[name] != provider.options[name].default:
            return f"{context.runtime.distribution} has no `{name}`"
    return None


class NodeCpu(Cpu):
    def choices(self, context: Context) -> Choices:
        return {name: values for name, values in super().choices(context).items() if name not in NOT_IN_JAVASCRIPT}

    def conflict(self, config: Config, context: Context) -> str | None:
        return first_lacking(self, NOT_IN_JAVASCRIPT, config, context)
