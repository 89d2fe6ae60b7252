"""What a stack cannot express of a Plan."""

from functools import cache

from packaging.version import Version

from bench.core.plan import Plan, Runtime
from bench.core.provider import Provider, Stack
from bench.scenario.providers import Registry

# Before this release, onnxruntime-node ignores a session's config entries without a word.
FIRST_NODE_WITH_ENTRIES = Version("1.21.0")


def is_foreign(stack: Stack, runtime: Runtime) -> bool:
    """Whether the stack cannot have this ORT at all."""
    if stack in (runtime.stack, Stack.JSON):
        return False
    if runtime.is_own_build or runtime.is_for_android:
        return stack is not Stack.JAVA
    return runtime.is_javascript or stack is Stack.WEB


def inexpressible(stack: Stack, plan: Plan) -> list[str]:
    if is_foreign(stack, plan.launch.runtime):
        return [f"what was measured in {plan.launch.runtime.label}"]
    if stack in (Stack.PYTHON, Stack.JSON):
        return []
    if plan.launch.global_threads is not None:
        return ["`global_thread_pool`"]
    if plan.launch.shared_arena:
        return ["`shared_arena`"]
    if stack is Stack.WEB:
        threads = {own.session.options.get("intra_op_num_threads") for own in plan.sessions.values()}
        return ["a pool of threads for each model"] if len(threads) > 1 else []
    if not plan.has_names:
        return _of_one_session(stack, plan)
    if stack is Stack.AZUREML:
        return ["several models behind one endpoint"]
    return [f"{what} for {name}" for name, part in plan.parts.items() for what in _of_one_session(stack, part)]


def _of_one_session(stack: Stack, plan: Plan) -> list[str]:
    session, replicas, entry = plan.session, plan.launch.replicas, plan.session.providers[0]
    measured_in = plan.launch.runtime.stack
    placed = any(replica.cpus or replica.memory for replica in replicas)
    needs = {
        "batching (`max_batch`)": plan.call.max_batch > 1 and not (stack is Stack.TRITON and plan.call.stacks_rows)
    }
    if stack is Stack.AZUREML:
        needs |= {"`replicas`": len(replicas) > 1, "`affinity` or `numa`": placed}
        needs["`io: device`"] = plan.call.tensors_on_device
    else:
        needs["I/O binding or a CUDA graph"] = plan.call.io_binding or plan.call.graph_capture
        needs["`arena_shrinkage`"] = plan.call.shrinks_arena
        needs["`load_from: bytes`"] = session.from_bytes
        needs["a plug-in provider"] = entry.is_plugin
        exported = any(provider.exports_to(stack, entry.options) for provider in _installed(entry.name, measured_in))
        needs[f"{entry.name} with these options"] = not exported
    if stack is Stack.JAVA and plan.launch.runtime.is_for_android:
        needs["`affinity`, since an app's Java code cannot keep threads on CPUs"] = placed
    if stack is Stack.JAVA and Version(plan.launch.runtime.version) < Version("1.18"):
        needs["several provider options before ORT 1.18, where each resets the last"] = len(entry.options) > 1
    if stack is Stack.NODE and Version(plan.launch.runtime.version) < FIRST_NODE_WITH_ENTRIES:
        needs |= {f"the config entry {key} before ORT 1.21": True for key in session.config_entries}
        needs["pinned threads before ORT 1.21"] = any(replica.pins for replica in replicas)
    if stack in (Stack.NODE, Stack.TRITON):
        needs |= {"fixed dimensions": bool(session.fixed_dims), "`custom_ops`": bool(session.custom_ops)}
    if stack is Stack.TRITON:
        needs |= {f"the config entry {key}": True for key in session.config_entries}
        needs |= {"`affinity` or `numa`": placed, "ORT format": session.model.endswith(".ort")}
    return [what for what, needed in needs.items() if needed]


@cache
def _installed(ort_name: str, stack: str) -> list[Provider]:
    return [provider for provider in Registry(stack=stack).providers.values() if provider.ort_name == ort_name]
