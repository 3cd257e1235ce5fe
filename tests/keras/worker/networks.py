"""Random networks. A step that Keras refuses to add is passed over."""

import random

ACTIVATIONS = ["linear", "relu", "tanh", "sigmoid", "hard_sigmoid", "softplus", "softsign"]

EVERYWHERE = ["Dense(n, activation=a)(x)", "Activation(a)(x)", "BatchNormalization()(x)", "LeakyReLU(0.2)(x)"]
EVERYWHERE += ["Dropout(0.3)(x)", "Lambda(lambda t: t * 0.5 - 0.25, output_shape=shape(x))(x)", "PReLU()(x)"]
RECURRENT = [
    "rnn(n, return_sequences=True, go_backwards=flag)(x)",
    "Bidirectional(rnn(n, return_sequences=True), merge_mode=pick('concat', 'sum', 'mul', 'ave'))(x)",
    "TimeDistributed(Dense(n, activation=a))(x)",
]
KERAS_1 = {
    4: [
        "Convolution2D(n, k, pick(1, 2, 3), subsample=(s, s), border_mode=p, activation=a, dim_ordering='tf')(x)",
        "pick(MaxPooling2D, AveragePooling2D)((k, k), (s, s), p, 'tf')(x)",
        "pick(ZeroPadding2D, UpSampling2D)((1, 2), 'tf')(x)",
        "merge([x, earlier], pick('sum', 'mul', 'ave', 'concat'))",
    ],
    3: [*RECURRENT, "Convolution1D(n, k, border_mode=p)(x)", "merge([x, earlier], pick('sum', 'concat'))"],
}
MERGING = ["pick(Add, Multiply, Maximum, Average, Concatenate)()([x, earlier])"] * 2
KERAS_2 = {
    4: [
        "Conv2D(n, (k, pick(1, 2, 3)), strides=s, padding=p, activation=a, use_bias=flag)(x)",
        "Conv2D(n, k, dilation_rate=2, padding='same')(x)",
        "SeparableConv2D(n, k, strides=s, padding=p, depth_multiplier=pick(1, 2))(x)",
        "Conv2DTranspose(n, pick(1, 3), strides=s, padding=p)(x)",
        "pick(MaxPooling2D, AveragePooling2D)(k, s, p)(x)",
        "pick(ZeroPadding2D, Cropping2D)(((0, 1), (1, 0)))(x)",
        "UpSampling2D((1, 2))(x)",
        "Permute(pick((2, 1, 3), (3, 1, 2), (1, 3, 2)))(x)",
        "Activation('softmax')(x)",
        "Multiply()([x, Reshape((1, 1, -1))(GlobalAveragePooling2D()(x))])",
        "Concatenate(pick(1, 2))([x, x])",
        "model_of(lambda y: BatchNormalization()(Conv2D(n, 1)(y)), shape(x))(x)",
        *MERGING,
    ],
    3: [
        *RECURRENT,
        *RECURRENT,
        "Conv1D(n, k, padding=pick(p, 'causal'))(x)",
        "MaxPooling1D(2, padding=p)(x)",
        *MERGING,
    ],
}
MODERN = ["LayerNormalization()(x)", "Rescaling(0.5, 0.1)(x)", "x * 2 + earlier", "x[..., :2]", "ReLU(1.5)(x)"]
ATTENTION = [
    "MultiHeadAttention(2, 2)(x, earlier)",
    "Attention()([x, x])",
    "Add()([x, Sequential([Dense(shape(x)[-1])])(x)])",
    "Add()([x, model_of(Dense(shape(x)[-1]), shape(x))(Dropout(0.1)(x))])",
    "Add()([x, MultiHeadAttention(1, 2)(x, x)])",
]
ENDS = {4: ["x", "Flatten()(x)", "GlobalMaxPooling2D()(x)"], 3: ["x", "rnn(n)(x)", "GlobalAveragePooling1D()(x)"]}


def grow(scope, seed, x):
    rng, keras = random.Random(seed), scope["keras"]
    is_old = keras.__name__ == "keras" and keras.__version__ < "3"

    def shape(tensor):
        return tuple(tensor._keras_shape if is_old else tensor.shape)[1:]

    if len(shape(x)) == 1:
        x = scope["Embedding"](7, 3, mask_zero=rng.random() < 0.8)(x)
    elif len(shape(x)) == 2 and rng.random() < 0.5:
        x = scope["Masking"]()(x)
    else:
        x = scope["Dense"](3)(x)
    rank = len(shape(x)) + 1
    steps = EVERYWHERE + (KERAS_1 if keras.__version__ < "2" else KERAS_2)[rank]
    steps += [] if is_old else MODERN + ATTENTION * (rank == 3)
    made = [x]
    for choices in [steps] * rng.randint(3, 9) + [ENDS[rank]]:
        names = dict(scope, x=made[-1], earlier=rng.choice(made), shape=shape, pick=lambda *items: rng.choice(items))
        names.update(n=rng.randint(1, 4), k=rng.randint(1, 4), s=rng.randint(1, 2), a=rng.choice(ACTIVATIONS))
        names.update(p=rng.choice(["valid", "same"]), flag=rng.random() < 0.5)
        names["rnn"] = scope[rng.choice(["SimpleRNN", "GRU", "LSTM"])]
        try:
            y = eval(rng.choice(choices), names)
        except Exception:
            continue
        if all(size is None or size > 0 for size in shape(y)):
            made.append(y)
    return made[-1]
