"""Train digits.pt in PyTorch. Run through ../train.py."""

import os
from typing import Any, Dict

import torch

from .net import Digits


def main(request: Dict[str, Any]) -> Any:
    torch.manual_seed(0)
    model = Digits()
    optimizer = torch.optim.SGD(model.parameters(), lr=request["rate"], momentum=request["momentum"])
    for images, labels in zip(torch.tensor(request["images"]), torch.tensor(request["labels"])):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model.scores(images), labels.long()).backward()
        optimizer.step()

    torch.save(model.state_dict(), os.path.join(os.path.dirname(__file__), "digits.pt"))
    return model(torch.tensor(request["test"]))["prob"].detach().numpy()
