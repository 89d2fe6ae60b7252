# yaml-language-server: $schema=scenario.schema.json
# A Hugging Face checkpoint, which bench exports from PyTorch. Needs ortbench[torch].
version: 1
name: bert-base
model: hf://google-bert/bert-base-uncased
dims: {batch_size: 1, sequence_length: 128}
budget: 120s
