"""A module for onnxruntime-web. It makes its sessions with the very code that the worker in the browser ran."""

import json
from pathlib import Path
from urllib.parse import quote

from bench.core.disk import WORKER_DIR
from bench.core.plan import Plan
from bench.core.result import Measured
from bench.deploy.python import TEMPLATES
from bench.deploy.readme import notes_for
from bench.store.record import RunRecord

# The hosts that read a file of this name include Netlify and Cloudflare Pages.
HEADERS_FILE = "_headers"
HEADERS = "/*\n  Cross-Origin-Opener-Policy: same-origin\n  Cross-Origin-Embedder-Policy: require-corp\n"


def write_web(folder: Path, name: str, plan: Plan, record: RunRecord, best: Measured) -> None:
    """Write the module, its package, its headers and its README. The models are in the folder, where `plan` says."""
    assert record.model
    runtime, models = plan.launch.runtime, {}
    for model, part in plan.parts.items():
        home = (folder / part.session.model).parent
        weights = (
            sorted(file.name for file in home.glob("*.data")) if part.variant else record.model.parts[model].external
        )
        spec = part.session.model_dump(
            include={"providers": {0: {"name", "options"}}, "options": True, "config_entries": True}
        )
        models[model] = {"address": f"./{quote(part.session.model)}", "weights": [*weights], "spec": spec}
    content = {
        "plan": plan,
        "record": record,
        "best": best,
        "notes": notes_for(plan, record),
        "models": models,
        "build": "webgpu" if plan.can_fall_back else "wasm",
        "threads": plan.session.options.get("intra_op_num_threads", record.machine.default_threads),
        "headers": HEADERS.splitlines()[1:],
    }
    package = {"name": name, "private": True, "type": "module", "main": "session.js"}
    files = {
        "session.js": TEMPLATES.get_template("web.js.jinja").render(content),
        "create-session.js": (WORKER_DIR / "js" / "session.js").read_text(encoding="utf-8"),
        "package.json": json.dumps(package | {"dependencies": {runtime.distribution: runtime.version}}, indent=2)
        + "\n",
        HEADERS_FILE: HEADERS,
        "README.md": TEMPLATES.get_template("web.md.jinja").render(content),
    }
    for file, text in files.items():
        (folder / file).write_text(text, encoding="utf-8")
