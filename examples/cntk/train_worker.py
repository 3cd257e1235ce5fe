"""Train digits.model in CNTK. Run through ../train.py."""

import os
from typing import Any, Dict

import cntk
import numpy as np
from cntk.layers import Convolution2D, Dense, MaxPooling, Sequential


def main(request: Dict[str, Any]) -> Any:
    image, label = cntk.input_variable((1, 8, 8), name="image"), cntk.input_variable(10)
    network = Sequential(
        [
            Convolution2D((3, 3), 8, pad=True, activation=cntk.relu, init=cntk.he_normal(seed=1), name="conv1"),
            MaxPooling((2, 2), strides=2, name="pool1"),
            Convolution2D((3, 3), 16, pad=True, activation=cntk.relu, init=cntk.he_normal(seed=2), name="conv2"),
            MaxPooling((2, 2), strides=2, name="pool2"),
            Dense(10, init=cntk.glorot_uniform(seed=3), name="fc"),
        ]
    )
    scores = network(image)
    learner = cntk.momentum_sgd(scores.parameters, request["rate"], request["momentum"], unit_gain=False)
    trainer = cntk.Trainer(scores, cntk.cross_entropy_with_softmax(scores, label), [learner])
    for images, labels in zip(request["images"], request["labels"]):
        trainer.train_minibatch({image: images, label: np.eye(10, dtype=np.float32)[labels]})

    path = os.path.join(os.path.dirname(__file__), "digits.model")
    cntk.softmax(scores, name="prob").save(path)
    return cntk.load_model(path).eval(request["test"])
