#!/bin/sh
# Add PyTorch and the original frameworks to what install-slim.sh made. Run as root, with ONNXPORT_HOME set.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
XDG_CACHE_HOME=$(mktemp -d)
export XDG_CACHE_HOME PIP_NO_CACHE_DIR=1
trap 'rm -rf "$XDG_CACHE_HOME"' EXIT

# pip's PyTorch for Linux brings gigabytes of CUDA, so onnxport moves in with conda-forge's CPU build.
/opt/onnxport/bin/python -I - <<'END'
from pathlib import Path
from onnxport._process.envs import conda

conda.create(Path("/opt/pytorch"), ["python=3.11", "pip", "pytorch-cpu>=2.13", "torchvision>=0.28"], [])
END
/opt/pytorch/bin/python -m pip install --root-user-action=ignore "${checkout}[timm,hf]"
ln -sf /opt/pytorch/bin/onnxport /usr/local/bin/onnxport
rm -rf /opt/onnxport

onnxport env install caffe caffe2 chainer cntk keras mxnet
chown -R onnxport:onnxport "$ONNXPORT_HOME"
