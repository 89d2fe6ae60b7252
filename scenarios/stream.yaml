# yaml-language-server: $schema=scenario.schema.json
# A recurrent model on 50 streams, each with a chunk every 32 ms. `bench capacity` finds how many this machine holds.
version: 1
name: stream
model: models/detector.onnx
stream: {every: 32ms}
load: {streams: 50}
batch: {axes: {chunk: 0, state: 1}, sizes: [1, 4, 16]}
objective: cpu_time
search:
  provider: cpu
budget: 60s
