"""The ONNX Runtime session that bench measured. README.md says what to install and how to start it."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

# These are read when the libraries load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort  # noqa: E402

HERE = Path(__file__).resolve().parent
MODEL = HERE / 'model/model.onnx'
MEASURED_WITH = '1.32.0'
PROVIDERS = [('CPUExecutionProvider', {})]
REPLICAS = 1


def create_session(model_path: str | os.PathLike[str] | None = None, replica: int = 0) -> ort.InferenceSession:
    """The recommended session. It raises where the provider or the layout is not the one that was measured.
    """
    if not 0 <= replica < REPLICAS:
        raise ValueError(f"There is no replica {replica}: the layout has {REPLICAS}, counted from 0.")
    if ort.__version__ != MEASURED_WITH:
        warnings.warn(f"This was measured with ONNX Runtime {MEASURED_WITH}, not {ort.__version__}.", stacklevel=2)

    model = str(model_path or MODEL)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    providers = PROVIDERS
    return open_session(model, options, providers, PROVIDERS[0][0])


def open_session(model: str | bytes, options: Any, providers: Any, wanted: str) -> Any:
    """Create the session, and refuse every one of ORT's silent fallbacks to the CPU."""
    session = ort.InferenceSession(model, options, providers=providers, enable_fallback=False)
    session.disable_fallback()
    require_provider(session, wanted)
    return session


def require_provider(session: Any, wanted: str) -> None:
    got = session.get_providers()
    if got[0] != wanted:
        raise RuntimeError(f"ONNX Runtime {ort.__version__} did not start {wanted}, and gave {got[0]} in its place.")
