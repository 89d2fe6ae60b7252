# yaml-language-server: $schema=scenario.schema.json
# Two models in one process: a request is one call of the first, and then three of the second.
# For a real program, `bench record` writes such a file.
version: 1
name: two-models
models:
  features:
    model: models/convnet.onnx
    dims: {height: 128, width: 128}
  rank:
    model: models/ranker.onnx
    dims: {items: 64}
    calls: 3
dims: {batch: 1}
search:
  provider: cpu
budget: 30s
