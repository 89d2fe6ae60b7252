"""An embedding service for gunicorn."""

from flask import Flask, request

from benchmarks.programs.embedding import embed

app = Flask(__name__)


@app.post("/embed")
def embed_text() -> dict[str, list[float]]:
    return {"embedding": embed(request.get_json()["text"])}
