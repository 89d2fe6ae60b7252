# yaml-language-server: $schema=scenario.schema.json
# A sentence encoder, one request at a time, on every provider that this machine can run.
version: 1
name: bert
model: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
revision: 751bff37182d3f1213fa05d7196b954e230abad9
dims: {batch_size: 1, sequence_length: 128}
inputs:
  input_ids: {range: [1000, 20000]}
  attention_mask: {value: 1}
  token_type_ids: {value: 0}
objective: latency_p50
budget: 60s
