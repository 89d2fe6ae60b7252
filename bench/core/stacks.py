"""The stacks that a Plan can be exported to, and what each cannot express."""

from enum import StrEnum

from bench.core.plan import CPU_PROVIDER, Plan

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
OPENVINO, DIRECTML = "OpenVINOExecutionProvider", "DmlExecutionProvider"


class Stack(StrEnum):
    PYTHON = "python"
    CPP = "cpp"
    CSHARP = "csharp"
    JAVA = "java"
    NODE = "node"
    TRITON = "triton"
    AZUREML = "azureml"
    JSON = "json"

    def lacks(self, plan: Plan) -> list[str]:
        """What the Plan needs and this stack cannot be told."""
        if self in (Stack.PYTHON, Stack.JSON):
            return []
        session, replicas = plan.session, plan.launch.replicas
        placed = any(replica.cpus or replica.memory for replica in replicas)
        needs = {"batching (`max_batch`)": plan.call.max_batch > 1}
        if self is Stack.AZUREML:
            needs |= {"`replicas`": len(replicas) > 1, "`affinity` or `numa`": placed}
            needs["`io: device`"] = plan.call.tensors_on_device
        else:
            needs["I/O binding or a CUDA graph"] = plan.call.io_binding or plan.call.graph_capture
            needs["`load_from: bytes`"] = session.from_bytes
            needs["a plug-in provider"] = bool(session.providers[0].library)
            needs[f"{plan.provider} with these options"] = not self._takes_provider(plan)
        if self in (Stack.NODE, Stack.TRITON):
            needs |= {"fixed dimensions": bool(session.fixed_dims), "`custom_ops`": bool(session.custom_ops)}
        if self is Stack.TRITON:
            needs |= {f"the config entry {key}": True for key in session.config_entries}
            needs |= {"`affinity` or `numa`": placed, "ORT format": session.model.endswith(".ort")}
        return [what for what, needed in needs.items() if needed]

    def _takes_provider(self, plan: Plan) -> bool:
        options = set(plan.session.providers[0].options)
        if plan.provider == DIRECTML:
            return options <= {"device_id"} and self is not Stack.TRITON
        if self is Stack.NODE:
            # It passes on only the device. TF32 is then turned off through the environment.
            return plan.provider == CPU_PROVIDER or (plan.provider == CUDA and options <= {"device_id", "use_tf32"})
        # The C# and Java calls for OpenVINO take only a device, and Triton's takes nothing.
        return plan.provider in (CPU_PROVIDER, CUDA, TENSORRT) or (plan.provider == OPENVINO and self is Stack.CPP)
