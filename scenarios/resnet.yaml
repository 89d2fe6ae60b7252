# yaml-language-server: $schema=scenario.schema.json
# An image classifier, which bench exports from PyTorch. Needs ortbench[torch].
version: 1
name: resnet
model: hf://microsoft/resnet-50
dims: {batch_size: 1}
budget: 120s
# To search static int8 too, add your photos, with a folder for each class:
# data: photos/
# accuracy: {metric: accuracy, max_drop: 1%}
