# yaml-language-server: $schema=scenario.schema.json
# The fastest variant of a sentence encoder that keeps its outputs close to the original's. Needs ortbench[text].
# Put a few dozen of your own texts in place of these, which are model-written.
version: 1
name: bert-int8
model: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
revision: 751bff37182d3f1213fa05d7196b954e230abad9
data: texts.txt
accuracy: {min_cosine: 0.98}
search: {provider: cpu}
budget: 180s
