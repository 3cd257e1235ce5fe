"""How models are put together and saved."""

from tests.keras.real import EVERY_3, KERAS_2, MODERN, SINCE_2, TF_KERAS, Case

CONTAINERS = (
    *("2.1.4", KERAS_2, "2.2.4.json", TF_KERAS, "tf_keras.json", "tf_keras.keras"),
    *("newest", "newest.json", *EVERY_3),
)
BLOCK = "model_of(lambda y: chain(y, Dense(3), BatchNormalization(), {}, BatchNormalization()), (4, 3))"

CASES = [
    Case(
        "a Sequential model",
        "Sequential([Conv1D(2, 2, input_shape=(4, 3)), BatchNormalization(), Flatten(), Dense(3), Dense(2)])",
        targets=CONTAINERS,
    ),
    Case(
        "nested models",
        "Sequential([Sequential([Dense(3, input_shape=(4, 3)), BatchNormalization()]), "
        f"{BLOCK.format(BLOCK.format('LSTM(3, return_sequences=True)'))}, Dense(2)])",
        targets=tuple(x for x in CONTAINERS if x != "3.3.3.keras"),
    ),  # which fails to save the last layer
    Case(
        "frozen layers in a nested model",
        f"[{BLOCK.format('frozen(Dense(3))')}(x), frozen({BLOCK.format('Dense(3)')})(x)]",
        targets=(*SINCE_2, "newest"),
    ),
    Case(
        "shared layers",
        f"(lambda a, b, c: [a(a(x)), a(y), b(x), b(b(y)), c(x), c(y)])(Dense(3), {BLOCK.format('Dense(3)')}, "
        "Sequential([Dense(2, input_shape=(4, 3))]))",
        "x=batch,4,3 y=batch,4,3",
        CONTAINERS,
    ),
    Case(
        "a layer in two nested models",
        "(lambda a: [model_of(a, (4, 3))(x), model_of(lambda y: Dense(2)(a(y)), (4, 3))(x)])(Dense(3))",
        targets=SINCE_2,
    ),
    Case(
        "a nested model with two ends",
        "Subtract()(model_of(lambda a, b: [Dense(2)(b), Dense(2)(a)], (4, 3), (4, 3))([x, y]))",
        "x=batch,4,3 y=batch,4,3",
    ),
    Case(
        "a Sequential that was built later",
        "(lambda m: m.build((None, 4, 3)) or m)(Sequential([Dense(2), Flatten()]))",
        targets=MODERN,
    ),
    Case(
        "a mask into a nested model",
        "model_of(GRU(2), (None, 3))(Sequential([Embedding(7, 3, mask_zero=True)])(ids))",
        "ids=batch,seq",
        (KERAS_2, TF_KERAS, *EVERY_3),
    ),
    Case(
        "a nested model that was compiled",
        "(lambda m: m.compile('adam', 'mse') or m.optimizer.build(m.weights) or m)(model_of(Dense(2), (4, 3)))(x)",
        targets=("tf_keras.keras", "newest.keras"),
    ),
    Case(
        "a nested model that takes a dictionary",
        "(lambda a, z: Model({'z': z, 'a': a}, Dense(2)(z) - Dense(2)(a)))(Input((3,)), Input((2,)))({'z': x, 'a': y})",
        "x=batch,2 y=batch,3",
        (TF_KERAS, "3.15.1.keras"),
    ),
    Case("a Lambda of a list of one", "Lambda(lambda t: t[0] * 2)([x])", targets=("newest.keras",)),
    Case(
        "Lambda",
        "[Lambda(lambda t: t / 127.5 - 1.0)(x), Lambda(lambda t, k: t[0] + t[1] * k, "
        "arguments={'k': 0.3})([x, Dense(3)(x)]), Lambda(lambda t: -t[:, -1, :2] ** 2)(x), "
        "Lambda(lambda t: 1 - t[..., ::2, None])(x)]",
        targets=(*SINCE_2, "tf_keras.keras", "newest"),
    ),
]
