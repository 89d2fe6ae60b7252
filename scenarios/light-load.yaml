# yaml-language-server: $schema=scenario.schema.json
# A service that is mostly idle: the least CPU time for each request, spinning between requests included.
version: 1
name: light-load
model: models/convnet.onnx
dims: {batch: 1, height: 128, width: 128}
load: {rate: 20}
objective: cpu_time
constraints: {latency_p50: 25ms}
search: {provider: cpu}
budget: 120s
