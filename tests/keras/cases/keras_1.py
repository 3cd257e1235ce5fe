"""Keras 1, on both of its backends."""

from tests.keras.real import KERAS_1, TENSORFLOW_1, THEANO_1, Case

IMAGE = "x=batch,6,7,6"
ORDERINGS = "for o in ('th', 'tf')"
WINDOWS = "for k, s in [(3, 1), (3, 2), (2, 1), (4, 2)] for p in ('valid', 'same')"
BRANCH = "Sequential([Dense({}, input_shape=(3,))])"
EARLIEST = "1.0.6:theano.json"

CASES = [
    Case(
        "Convolution2D",
        f"[Convolution2D(2, k, k, subsample=(s, s), border_mode=p, dim_ordering=o)(x) {WINDOWS} {ORDERINGS}]",
        IMAGE,
        KERAS_1,
    ),
    Case("full padding", "Convolution2D(2, 2, 3, border_mode='full', dim_ordering='th')(x)", IMAGE, (THEANO_1,)),
    Case(
        "AtrousConvolution2D",
        "AtrousConvolution2D(2, 3, 2, atrous_rate=(2, 2), border_mode='same', dim_ordering='tf', bias=False)(x)",
        IMAGE,
        KERAS_1,
    ),
    Case(
        "Convolution1D",
        "[Convolution1D(2, 3, border_mode='same', subsample_length=2)(x), Convolution1D(3, 1)(x), "
        "AtrousConvolution1D(2, 2, atrous_rate=2)(x), MaxPooling1D(2, 1)(x), UpSampling1D(2)(x), "
        "ZeroPadding1D((1, 2))(x), Cropping1D((1, 0))(x)]",
        targets=KERAS_1,
    ),
    Case(
        "Convolution3D",
        f"[Convolution3D(2, 2, 3, 2, dim_ordering=o)(x) {ORDERINGS}]",
        "x=batch,3,4,4,3",
        (TENSORFLOW_1,),
    ),
    Case(
        "Deconvolution2D",
        "[Deconvolution2D(2, 3, 3, (2, 2, 9, 7), subsample=(2, 2), dim_ordering='th')(x), "
        "Deconvolution2D(2, 3, 3, (2, 6, 8, 2), subsample=(2, 2), border_mode='same', dim_ordering='tf')(x)]",
        "x=2,3,4,3",
        KERAS_1,
    ),
    Case(
        "SeparableConvolution2D",
        f"[SeparableConvolution2D(13, 2, 3, depth_multiplier=2, dim_ordering=o)(x) {ORDERINGS}]",
        IMAGE,
        (TENSORFLOW_1,),
    ),
    Case(
        "pooling",
        f"[kind((k, k), (s, s), p, 'th')(Dense(6)(x)) for kind in (MaxPooling2D, AveragePooling2D) {WINDOWS}]",
        "x=batch,1,7,6",
        KERAS_1,
    ),
    Case(
        "layers that take the usual ordering",
        "chain(x, ZeroPadding2D((1, 0, 2, 1), 'th'), Convolution2D(2, 1, 1, dim_ordering='th'), "
        "UpSampling2D((2, 1), 'th'), Cropping2D(((1, 1), (0, 2)), 'th'), GlobalMaxPooling2D('th'))",
        IMAGE,
        KERAS_1,
    ),
    Case(
        "locally connected",
        f"[LocallyConnected2D(2, 4, 5, dim_ordering=o)(x) {ORDERINGS}] + "
        "[LocallyConnected1D(2, 3, subsample_length=2)(Reshape((42, 6))(x))]",
        IMAGE,
        KERAS_1,
    ),
    Case(
        "BatchNormalization",
        "[BatchNormalization(mode=mode, axis=axis, epsilon=0.01)(x) for mode, "
        "axis in [(0, 1), (0, -1), (1, -1), (2, 1)]]",
        targets=(*KERAS_1, EARLIEST),
    ),
    Case(
        "the earliest convolutions",
        "[Convolution1D(2, 3)(x), Flatten()(Convolution2D(2, 2, 2)(Reshape((2, 3, 2))(x))), LSTM(2)(x), GRU(2)(x)]",
        targets=(EARLIEST,),
    ),
    Case(
        "dense layers",
        "[Highway(activation='relu')(x), MaxoutDense(2, 3)(x), "
        "Dense(2, bias=False, activation='hard_sigmoid')(Dropout(0.5)(GaussianNoise(1.0)(x)))]",
        "x=batch,3",
        (*KERAS_1, "2.1.4"),
    ),
    Case("TimeDistributedDense", "TimeDistributedDense(2)(x)", targets=KERAS_1),
    Case(
        "learned activations",
        "[PReLU()(x), ParametricSoftplus()(x), SReLU()(x), ThresholdedReLU(0.3)(x), LeakyReLU(0.1)(x)]",
        targets=KERAS_1,
    ),
    Case(
        "recurrent layers",
        "[kind(2, consume_less=how, return_sequences=True)(x) for kind in (SimpleRNN, GRU, LSTM) "
        "for how in ('cpu', 'gpu')] + [Bidirectional(LSTM(2))(x), GRU(2, go_backwards=True)(x)]",
        targets=KERAS_1,
    ),
    Case(
        "ConvLSTM2D",
        f"[ConvLSTM2D(2, 3, 3, border_mode='same', dim_ordering=o)(x) {ORDERINGS}]",
        "x=2,3,2,4,2",
        KERAS_1,
    ),
    Case(
        "masks",
        "[chain(ids, Embedding(7, 3, mask_zero=True, dropout=0.2), Bidirectional(LSTM(2, return_sequences=True)), "
        "TimeDistributed(Dense(2)), GRU(2, return_sequences=all)) for all in (False, True)]",
        "ids=batch,5:int32",
        KERAS_1,
    ),
    Case("state between calls", "LSTM(2, stateful=True)(x)", "x=2,4,3", KERAS_1),
    Case(
        "Merge",
        "[merge([x, y], mode) for mode in ('sum', 'mul', 'ave', 'max', 'concat', 'dot', 'cos')] + "
        "[merge([x, y], lambda t: t[0] - 2 * t[1], output_shape=(3,))]",
        "x=batch,3 y=batch,3",
        (*KERAS_1, "2.1.4"),
    ),
    Case(
        "a Sequential that starts with Merge",
        f"Sequential([Merge([{BRANCH.format(2)}, Sequential([Merge([{BRANCH.format(4)}, {BRANCH.format(4)}]), "
        "Dense(1)])], mode='concat'), Dense(2)])",
        "x=batch,3 y=batch,3 z=batch,3",
        KERAS_1,
    ),
    Case(
        "a Sequential that starts with Merge",
        f"Sequential([Merge([{BRANCH.format(2)}, {BRANCH.format(2)}]), Dense(2)])",
        "x=batch,3 y=batch,3",
        ("2.1.4",),
    ),
    Case(
        "a nested model",
        "Sequential([Lambda(lambda t: t / 2 - 1, input_shape=(4, 3)), "
        "model_of(lambda y: chain(y, LSTM(3), BatchNormalization(), Dense(2)), (4, 3))])",
        targets=KERAS_1,
    ),
]
