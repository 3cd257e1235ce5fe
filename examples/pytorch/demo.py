"""Read the digit in each photo. `onnxport capture` exports the model from this script, as it is."""

import sys
from pathlib import Path

import numpy as np
import torch
from net import Digits
from PIL import Image

model = Digits().eval()
model.load_state_dict(torch.load(Path(__file__).with_name("digits.pt")))
for photo in sys.argv[1:]:
    pixels = np.asarray(Image.open(photo).convert("L").resize((8, 8)), np.float32) / 255
    print(photo, "shows a", model(torch.from_numpy(pixels)[None, None])["prob"].argmax().item())
