"""Random small networks, run in the real Keras and converted: python -m tests.keras.random_networks --count 300"""

import random

import numpy as np

from tests.keras.real import EVERY_3, KERAS_1, KERAS_2, TF_KERAS, THEANO_2, Case, run_cases
from tests.support.fixtures import survey_main

TARGETS = (TF_KERAS, *EVERY_3, "newest", "tf_keras.keras", KERAS_2, "2.1.4", THEANO_2, *KERAS_1)
INPUTS = ("x=batch,9,8,2", "x=batch,6,11,3", "x=batch,h,w,2", "ids=batch,seq", "ids=batch,5", "padded=batch,5,2")


def make_fixtures(seeds, targets=TARGETS):
    """A network is left out if Keras cannot run it, or gives no numbers."""
    cases = []
    for seed in seeds:
        inputs, target = random.Random(-seed).choice(INPUTS), targets[seed % len(targets)]
        cases.append(
            Case(f"seed {seed} in {target}", f"grow({seed}, {inputs.partition('=')[0]})", inputs, (target,), 9, 1e-4)
        )
    fixtures = []
    for case, reply in zip(cases, run_cases(cases), strict=True):
        if isinstance(reply, str):
            print(f"Keras rejects {case.name}: {reply[-150:]}")
        elif all(y.size and np.isfinite(y).all() for run in reply["runs"] for y in run["outputs"].values()):
            fixtures.append(case.fixture(reply))
    return fixtures


if __name__ == "__main__":
    survey_main(make_fixtures)
