# yaml-language-server: $schema=scenario.schema.json
# A convolutional network on a mix of image sizes, on every provider that this machine can run.
version: 1
name: conv
model: models/convnet.onnx
dims: {batch: 1}
workloads:
  - {dims: {height: 128, width: 128}, weight: 3}
  - {dims: {height: 224, width: 224}, weight: 1}
budget: 60s
