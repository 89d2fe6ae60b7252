#!/usr/bin/env bash
# Run a command with Mesa's software Vulkan driver as WebGPU's adapter. It shows behaviour, and not a GPU's speed.
set -euo pipefail
cd "$(dirname "$0")/../.."
. tests/platforms/tools.sh
work=$PWD/build/vulkan
conda_forge "$work" linux-64 mesa-lavapipe libvulkan-loader
# The loader alone, so that no other library of that environment takes the place of the system's.
mkdir -p "$work/loader" && ln -sf "$work/lib/libvulkan.so.1" "$work/loader/"
export LD_LIBRARY_PATH=$work/loader${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} XDG_RUNTIME_DIR=${XDG_RUNTIME_DIR:-$work}
export VK_ICD_FILENAMES=$work/share/vulkan/icd.d/lvp_icd.x86_64.json ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1
exec "$@"
