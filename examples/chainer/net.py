"""The digit classifier in Chainer."""

from typing import Any

import chainer
import chainer.functions as F
import chainer.links as L


class Digits(chainer.Chain):
    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.conv1 = L.Convolution2D(1, 8, ksize=3, pad=1)
            self.conv2 = L.Convolution2D(8, 16, ksize=3, pad=1)
            self.fc = L.Linear(64, 10)

    def scores(self, image: Any) -> Any:
        x = F.max_pooling_2d(F.relu(self.conv1(image)), 2)
        x = F.max_pooling_2d(F.relu(self.conv2(x)), 2)
        return self.fc(x)

    def forward(self, image: Any) -> Any:
        return {"prob": F.softmax(self.scores(image))}
