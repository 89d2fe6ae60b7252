"""The parts of an inference's time, and their names for a reader."""

from enum import StrEnum


class Part(StrEnum):
    BEFORE = "before_nodes"
    CPU = "cpu_nodes"
    COMPILED = "compiled_subgraphs"
    LAUNCH = "launches"
    COPY = "copy_nodes"
    BETWEEN = "between_nodes"
    AFTER = "after_nodes"
    UNRECORDED = "no_node_events"
    DEVICE_KERNELS = "device_kernels"
    DEVICE_COPIES = "device_copies"


LABELS = {
    Part.BEFORE: "before the first node",
    Part.CPU: "in CPU nodes",
    Part.COMPILED: "in compiled subgraphs",
    Part.LAUNCH: "launching device nodes",
    Part.COPY: "in copy nodes",
    Part.BETWEEN: "between nodes",
    Part.AFTER: "after the last node",
    Part.UNRECORDED: "in calls with no node events",
    Part.DEVICE_KERNELS: "GPU kernels",
    Part.DEVICE_COPIES: "GPU copies",
}
