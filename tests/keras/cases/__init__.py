"""What is recorded from the real Keras, once for each of a case's targets."""

from tests.keras.cases import graphs, images, keras_1, operators, plain, sequences

CASES = [
    one
    for module in (plain, images, sequences, graphs, keras_1, operators)
    for case in module.CASES
    for one in case.each()
]
