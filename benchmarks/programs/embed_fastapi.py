"""An embedding service for uvicorn."""

from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.programs.embedding import embed

app = FastAPI()


class Text(BaseModel):
    text: str


@app.post("/embed")
def embed_text(body: Text) -> dict[str, list[float]]:
    return {"embedding": embed(body.text)}
