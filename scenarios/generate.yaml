# yaml-language-server: $schema=scenario.schema.json
# A small language model: the fastest decoding that keeps its perplexity. Needs ortbench[text].
# The first run exports the checkpoint, which takes some minutes and 8 GB of disk.
# Put a few dozen of your own texts in place of these, which are model-written.
version: 1
name: generate
model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
generate: {prompt_tokens: 128, new_tokens: 32}
data: texts.txt
accuracy: {max_perplexity_rise: 2%, min_top1: 85%}
objective: time_per_token
search: {provider: cpu}
budget: 4min
