# Written by `bench record`. This folder holds your data: the program's models, and real inputs of their calls.
# `bench run` on this file tunes a replay of those calls. With `-- COMMAND` it confirms the result on the program.
version: 1
name: program
runtime: "onnxruntime-gpu==1.32.0"

models:
  a:
    model: models/a/a.onnx  # a copy of /example/a.onnx
    data: samples/a
  b:
    model: models/b/b.onnx  # a copy of /example/b.onnx
    data: samples/b

baseline:  # what the program uses today
  intra_threads: 1

search:  # a program keeps its processes, and its next input can have another shape
  replicas: 1
  fixed_dims: false

# accuracy: {min_cosine: 0.99}  # allows int8, which is calibrated on the samples
budget: 120s

requests:  # typical ones. Before a call, the program computes for `work` and sleeps for `wait`
  - calls:
      - {model: a, sample: 0000.npz}
      - {model: b, sample: 0000.npz, work: 0.238ms}
