# yaml-language-server: $schema=scenario.schema.json
# A first try: a small model on the CPU, with nothing to download.
version: 1
name: quick
model: models/ranker.onnx
dims: {batch: 1, items: 64}
search: {provider: cpu}
budget: 20s
