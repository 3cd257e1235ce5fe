#!/bin/sh
# Install onnxport with no extras, and its user, on a clean Debian 12. Run as root, with ONNXPORT_HOME set.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)

apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv
apt-get clean
rm -rf /var/lib/apt/lists/*

python3 -m venv /opt/onnxport
/opt/onnxport/bin/pip install --no-cache-dir "$checkout"
ln -s /opt/onnxport/bin/onnxport /usr/local/bin/onnxport

useradd --create-home --uid 1000 --user-group onnxport
install -d -o onnxport -g onnxport /models "$ONNXPORT_HOME"
