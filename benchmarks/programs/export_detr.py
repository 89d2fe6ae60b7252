"""`export_detr.py FILE SIDE` exports facebook/detr-resnet-50 to ONNX, for square pictures of that side.

The checkpoint names its backbone's weights as timm does. They are renamed for the same ResNet-50 in transformers, so
that neither timm nor torchvision is needed.
"""

import re
import sys

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

BACKBONE = "model.backbone.model"
RENAMED = (
    (r"model\.backbone\.conv_encoder\.model", BACKBONE),
    (rf"{BACKBONE}\.conv1", f"{BACKBONE}.embedder.embedder.convolution"),
    (rf"{BACKBONE}\.bn1", f"{BACKBONE}.embedder.embedder.normalization"),
    *((rf"\.layer{stage + 1}\.", f".encoder.stages.{stage}.layers.") for stage in range(4)),
    *((rf"\.conv{layer + 1}\.", f".layer.{layer}.convolution.") for layer in range(3)),
    *((rf"\.bn{layer + 1}\.", f".layer.{layer}.normalization.") for layer in range(3)),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
    (r"out_proj", "o_proj"),
    (r"\.fc([12])\.", r".mlp.fc\1."),
)


def renamed(name: str) -> str:
    for pattern, replacement in RENAMED:
        name = re.sub(pattern, replacement, name)
    return name


def main(target: str, side: int) -> None:
    weights = load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors"))
    model = DetrForObjectDetection(DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91))
    model.load_state_dict({renamed(name): array for name, array in weights.items() if "num_batches" not in name})

    class Heads(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.detr = model

        def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            found = self.detr(pixel_values)
            return found.logits, found.pred_boxes

    example = (torch.zeros(1, 3, side, side),)
    torch.onnx.export(Heads().eval(), example, target, output_names=["logits", "pred_boxes"], external_data=False)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
