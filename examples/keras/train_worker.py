"""Train digits.h5 in Keras. Run through ../train.py."""

import os
from typing import Any, Dict

import keras
from keras import layers


def main(request: Dict[str, Any]) -> Any:
    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input((1, 8, 8), name="image"), layers.Permute((2, 3, 1), name="channels_last")])
    for index, filters in ((1, 8), (2, 16)):
        model.add(layers.Conv2D(filters, 3, padding="same", activation="relu", name="conv{}".format(index)))
        model.add(layers.MaxPooling2D(name="pool{}".format(index)))
    model.add(layers.Flatten(name="flatten"))
    model.add(layers.Dense(10, activation="softmax", name="prob"))

    model.compile(keras.optimizers.SGD(request["rate"], request["momentum"]), "sparse_categorical_crossentropy")
    for images, labels in zip(request["images"], request["labels"]):
        model.train_on_batch(images, labels)

    path = os.path.join(os.path.dirname(__file__), "digits.h5")
    model.save(path, include_optimizer=False)
    return keras.models.load_model(path, compile=False).predict(request["test"], verbose=0)
