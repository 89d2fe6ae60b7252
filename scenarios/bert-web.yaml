# yaml-language-server: $schema=scenario.schema.json
# The fastest way to run a sentence encoder in a browser. Needs ortbench[text], npm and a browser.
# Put a few dozen of your own texts in place of these, which are model-written.
version: 1
name: bert-web
model: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
revision: 751bff37182d3f1213fa05d7196b954e230abad9
target: browser
data: texts.txt
accuracy: {min_cosine: 0.98}
