"""Made-up profiles, in the format and the order in which ORT writes them."""

from tests.trace.test_events import event

CUDA = "CUDAExecutionProvider"


def kernel(name, start, duration, parent=None):
    args = {"parent_name": f"{parent}_kernel_time"} if parent else {}
    return {"cat": "Kernel", "name": name, "ts": start, "dur": duration, "pid": -1, "tid": -1, "args": args}


def first_cuda_run():
    """cuDNN searches for 509 ms on the host, for kernels of 2.07 ms."""
    return [
        kernel("MemcpyHostToDevice", 1100, 300),
        event("conv", 2000, 508_900, "Conv", CUDA),
        kernel("implicit_gemm", 510_000, 2000, "conv"),
        event("relu", 510_900, 100, "Relu", CUDA),
        kernel("elementwise", 512_000, 70, "relu"),
        event("flat", 511_000, 50, "Reshape", CUDA),
        event("model_run", 1000, 512_000),
    ]


def calls(before_us, after_us, provider=CUDA, count=3, kernels=()):
    """Two nodes of 200 and 300 microseconds. `kernels` have a name, a start within the call, a time and a node."""
    events = []
    for start in range(0, 100_000 * count, 100_000):
        events += [event("a", start + before_us, 200, "Conv", provider)]
        events += [kernel(name, start + at, us, parent) for name, at, us, parent in kernels]
        events += [event("b", start + before_us + 200, 300, "Relu", provider)]
        events += [event("model_run", start, before_us + 500 + after_us)]
    return events
