"""Which provider took which nodes. A provider can register and still take none."""

from collections import Counter
from collections.abc import Iterable, Sequence

from bench.core.result import NodePlacement

# ORT then keeps a list while it splits the graph, which changes nothing about how the graph runs.
RECORD_ASSIGNMENT = "session.record_ep_graph_assignment_info"


def is_copy(op_type: str) -> bool:
    """Whether an operator or a GPU kernel of this name copies between devices."""
    return op_type.startswith("Memcpy")


def count_nodes(nodes: Iterable[Sequence[str]], provider: str, copies: int = 0) -> NodePlacement:
    """`nodes` holds a provider and an operator for each node."""
    placed = [(owner, op_type) for owner, op_type in nodes if not is_copy(op_type)]
    return NodePlacement(
        nodes=Counter(owner for owner, _ in placed),
        fallback_operators=Counter(op_type for owner, op_type in placed if owner != provider),
        copies=copies,
    )


def idle_provider(placement: NodePlacement, provider: str) -> str | None:
    """Return a message if the provider took no node."""
    if placement.nodes.get(provider):
        return None
    return f"{provider} took no node: all of them ran on {', '.join(placement.nodes) or 'nothing'}"
