"""A small real server and a text model for it, which the tests bend with environment variables."""

import json
import sys
from pathlib import Path

import numpy as np
import psutil

from tests import models
from tests.models import node, tensor

URL = "http://127.0.0.1:{port}/embed"
SECRET = "zebracorn"
APP = """
import json, os, subprocess, sys, time, uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
import numpy as np, onnxruntime as ort

FAULT = os.environ.get("FAULT")
options = ort.SessionOptions()
options.intra_op_num_threads = 1
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
session = ort.InferenceSession("model.onnx", options, providers=["CPUExecutionProvider"])
is_tuned = session.get_session_options().graph_optimization_level != options.graph_optimization_level
served = 0

def answer(body):
    ids = np.array([[len(word) for word in json.loads(body)["text"].split()]])
    pooled = session.run(None, {"ids": ids, "attention_mask": np.ones_like(ids)})[1][0]
    return {"id": uuid.uuid4().hex, "pid": os.getpid(), "embedding": pooled.tolist()}

def wsgi(environ, start_response):
    content = json.dumps(answer(environ["wsgi.input"].read())).encode()
    start_response("200 OK", [("Content-Length", str(len(content)))])
    return [content]

async def asgi(scope, receive, send):
    content = json.dumps(answer((await receive())["body"])).encode()
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": content})

class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        global served
        served += 1
        body, status = self.rfile.read(int(self.headers["Content-Length"])), 200
        found = answer(body)
        if FAULT == "dies" and served > 60:
            os._exit(7)
        if FAULT == "redirects":
            status = 307
        if FAULT == "needs a key" and self.headers["X-Key"] != "zebracorn":
            status = 401
        if FAULT == "errors when tuned" and is_tuned and served % 10 == 0:
            status = 500
        if FAULT == "differs when tuned" and is_tuned:
            found["embedding"][0] += 1
        content = json.dumps(found).encode()
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

if __name__ == "__main__":
    if FAULT == "leaves a child":
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"], start_new_session=True)
    if FAULT == "never listens":
        time.sleep(120)
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
PLAIN = [sys.executable, "app.py", "{port}"]
UVICORN = [
    sys.executable,
    "-m",
    "uvicorn",
    "app:asgi",
    "--lifespan",
    "off",
    "--port",
    "{port}",
    "--workers",
    "{workers}",
]
GUNICORN = [sys.executable, "-m", "gunicorn", "app:wsgi", "--bind", "127.0.0.1:{port}", "--workers", "{workers}"]


def text_model(path, pools="with the mask", waste=0):
    """Each token's embedding, and their mean. `waste` is the side of a product that ORT's optimizer folds away."""
    weights = {
        "table": np.random.default_rng(0).normal(size=(20, 8)).astype("f"),
        "last": np.array([2]),
        "one": np.array([1]),
    }
    nodes = [node("Gather", ["table", "ids"], ["tokens"])]
    nodes += [node("Cast", ["attention_mask"], ["mask"], to=1), node("Unsqueeze", ["mask", "last"], ["weights"])]
    if pools == "with the mask":
        nodes += [node("Mul", ["tokens", "weights"], ["kept"]), node("ReduceSum", ["kept", "one"], ["sum"], keepdims=0)]
        nodes += [node("ReduceSum", ["weights", "one"], ["count"], keepdims=0), node("Div", ["sum", "count"], ["mean"])]
    else:
        nodes += [node("ReduceSum", ["tokens", "one"], ["mean"], keepdims=0)]
    weights["big"] = np.zeros((waste or 1, waste or 1), "f")
    nodes += [node("MatMul", ["big", "big"], ["product"]), node("ReduceSum", ["product"], ["zero"], keepdims=0)]
    nodes.append(node("Add", ["mean", "zero"], ["pooled"]))
    inputs = [tensor(name, ["batch", "length"], models.INT64) for name in ("ids", "attention_mask")]
    outputs = [tensor("tokens", ["batch", "length", 8]), tensor("pooled", ["batch", 8])]
    return models.save(path, nodes, inputs, outputs, weights)


def write_service(folder):
    text_model(folder / "model.onnx", waste=600)
    (folder / "app.py").write_text(APP)
    lines = [json.dumps({"text": " ".join([SECRET, *(["ab", "cde", "f"] * 4)[:count]])}) for count in range(12)]
    (folder / "requests.jsonl").write_text("\n".join(lines))


def processes_in(folder):
    running = [each for each in psutil.process_iter(["cwd", "status"]) if each.info["status"] != psutil.STATUS_ZOMBIE]
    return [
        each for each in running if each.info["cwd"] and Path(each.info["cwd"]) == folder and each != psutil.Process()
    ]
