# yaml-language-server: $schema=scenario.schema.json
# A busy server: the most requests a second that keep the tail within a limit.
# `bench run` searches replicas and threads for callers that send back to back.
# `bench capacity` offers Poisson arrivals, and also searches the batch size.
version: 1
name: serving
model: models/ranker.onnx
dims: {batch: 1, items: 64}
objective: throughput
constraints: {latency_p99: 10ms}
search: {provider: cpu}
# batch: {dim: batch, sizes: [1, 4, 16]}
budget: 60s
