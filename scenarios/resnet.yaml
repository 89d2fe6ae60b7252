# yaml-language-server: $schema=scenario.schema.json
# An image classifier, which bench exports from PyTorch. Needs ortbench[torch].
version: 1
name: resnet
model: hf://microsoft/resnet-50
dims: {batch_size: 1}
budget: 120s
# To search static int8 too, save a few dozen preprocessed images with numpy.savez(FILE, pixel_values=...), and add:
# data: images/
# accuracy: {min_cosine: 0.98, min_top1: 95%}
