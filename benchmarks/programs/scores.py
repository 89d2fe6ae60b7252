"""`scores.py RUN_DIR REPO DATA` prints two accuracies. It shares no code with bench: transformers prepares the data."""

import csv
import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort
import transformers
from PIL import Image
from sklearn.metrics import accuracy_score

run_dir, repo, data = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
names = transformers.AutoConfig.from_pretrained(repo).id2label
if data.is_dir():
    processor = transformers.AutoImageProcessor.from_pretrained(repo, backend="pil")
    files = sorted(data.glob("*/*.jpg"))
    feeds: list[Any] = [processor(Image.open(file), return_tensors="np") for file in files]
    labels = [file.parent.name.lower() for file in files]
else:
    tokenizer, rows = transformers.AutoTokenizer.from_pretrained(repo), [*csv.DictReader(data.read_text().splitlines())]
    feeds, labels = [tokenizer(row["text"], return_tensors="np") for row in rows], [row["label"] for row in rows]

original = json.loads((run_dir / "run.json").read_bytes())["model"]["path"]
sessions = {
    "original": ort.InferenceSession(original, providers=["CPUExecutionProvider"]),
    "recommended": runpy.run_path(str(run_dir / "deploy/session.py"))["create_session"](),
}
scores = {}
for key, session in sessions.items():
    outputs = (session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})[0] for feed in feeds)
    scores[key] = accuracy_score(labels, [names[int(output.argmax())].split(",")[0].lower() for output in outputs])
print(json.dumps(scores))
