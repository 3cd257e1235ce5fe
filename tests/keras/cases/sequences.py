"""Recurrent layers, masks and attention."""

from tests.keras.real import EVERY_3, KERAS_2, KERAS_3, MODERN, SINCE_2, TF_KERAS, THEANO_2, Case

STEPS, IDS, PADDED = "x=batch,seq,3", "ids=batch,seq", "padded=batch,seq,3"
ALL = (THEANO_2, *SINCE_2)
EVERY = ("2.1.4", KERAS_2, TF_KERAS, *EVERY_3)
MERGING = (KERAS_2, TF_KERAS, "3.3.3.keras", "3.15.1.keras", KERAS_3)
"""Keras 3.9 cannot concatenate masks."""
KINDS = "for kind in (SimpleRNN, GRU, LSTM)"
EMBED = "Embedding(7, 3, mask_zero=True)"
TWO = "(lambda a, b: {})(" + f"{EMBED}(ids), {EMBED}(ids2))"
TWO_IDS = f"{IDS} ids2=batch,seq"

CASES = [
    Case(
        "recurrent layers",
        f"[kind(2, return_sequences=all, return_state=all)(x) {KINDS} for all in (False, True)]",
        STEPS,
        ALL,
    ),
    Case("backwards", f"[kind(2, return_sequences=all, go_backwards=True)(x) {KINDS} for all in (False, True)]"),
    Case("backwards at any length", "LSTM(2, return_sequences=True, go_backwards=True)(x)", STEPS, (TF_KERAS,), 10),
    Case(
        "other gates",
        "[kind(2, activation=a, recurrent_activation=g, use_bias=a != 'relu')(x) for kind in (GRU, LSTM) for a, "
        "g in [('tanh', 'hard_sigmoid'), ('relu', 'sigmoid'), ('elu', 'hard_sigmoid'), ('linear', 'softsign')]] + "
        "[SimpleRNN(2, activation=a)(x) for a in ('relu', 'sigmoid', 'softplus')]",
        STEPS,
    ),
    Case(
        "GRU's reset",
        "[GRU(2, reset_after=after, activation=a)(x) for after in (False, True) for a in ('tanh', 'selu')]",
        STEPS,
    ),
    Case(
        "first states",
        "[LSTM(2, return_sequences=True)(x, initial_state=[s, Dense(2)(s)]), GRU(2)(x, initial_state=s), "
        "Bidirectional(GRU(2))(x, initial_state=[s, Dense(2)(s)])]",
        f"{STEPS} s=batch,2",
    ),
    Case(
        "an encoder and a decoder",
        "LSTM(2, return_sequences=True)(y, initial_state=LSTM(2, return_state=True)(x)[1:])",
        f"{STEPS} y=batch,other,2",
        (*SINCE_2, "newest", "tf_keras.keras"),
    ),
    Case(
        "Bidirectional",
        "[Bidirectional(LSTM(2, return_sequences=all), mode)(x) for mode in ('concat', 'sum', 'mul', 'ave', None) "
        "for all in (False, True)] + [Bidirectional(GRU(2, return_state=True))(x)]",
        STEPS,
    ),
    Case(
        "Bidirectional with two layers",
        "[Bidirectional(GRU(2, return_sequences=True), backward_layer=LSTM(3, return_sequences=True, "
        "go_backwards=True))(x)]",
        targets=(*MODERN, "newest"),
    ),
    Case(
        "Bidirectional backwards",
        "Bidirectional(SimpleRNN(2, return_sequences=True, go_backwards=True))(x)",
        targets=(KERAS_2, TF_KERAS),
    ),
    Case(
        "cells",
        "[RNN(LSTMCell(2))(x), RNN([GRUCell(2), SimpleRNNCell(3), LSTMCell(2)], return_sequences=True)(x), "
        "Bidirectional(RNN(GRUCell(2)))(x)]",
        STEPS,
        (*SINCE_2, "tf_keras.keras"),
    ),
    Case("steps first", "Permute((2, 1))(LSTM(2, time_major=True, return_sequences=True)(x))", targets=(TF_KERAS,)),
    Case(
        "cuDNN's weights",
        "[CuDNNLSTM(2, name='a')(x), CuDNNGRU(4, return_sequences=True, name='b')(x), "
        "Bidirectional(CuDNNGRU(2), name='c')(x)]",
        STEPS,
        (TF_KERAS,),
    ),
    Case(
        "state between calls",
        "chain(x, LSTM(2, stateful=True, return_sequences=True, name='a'), "
        "Bidirectional(GRU(3, stateful=True), name='b'))",
        "x=2,4,3",
    ),
    Case(
        "ConvLSTM2D",
        "[ConvLSTM2D(2, 3, padding='same', return_sequences=True)(x), "
        "ConvLSTM2D(1, 2, strides=2, go_backwards=True, return_state=True)(x)]",
        "x=batch,3,5,4,2",
        ALL,
    ),
    Case(
        "other ConvLSTMs",
        "[ConvLSTM1D(2, 2, dilation_rate=2)(x), Bidirectional(ConvLSTM1D(1, 2))(x), ConvLSTM3D(1, 2)(y)]",
        "x=batch,seq,5,2 y=batch,2,3,3,3,1",
        MODERN,
    ),
    Case(
        "masked ids",
        f"[kind(2, return_sequences=all, return_state=all)({EMBED}(ids)) {KINDS} for all in (False, True)]",
        IDS,
    ),
    Case(
        "masked values",
        "[GRU(2, return_sequences=True)(Masking()(padded)), LSTM(2, go_backwards=True)(Masking()(padded)), "
        "Masking(0.5)(padded)]",
        PADDED,
        ALL,
    ),
    Case(
        "a mask and a first state",
        "GRU(2, return_sequences=True)(Masking()(padded), initial_state=s)",
        f"{PADDED} s=batch,2",
        EVERY,
    ),
    Case(
        "a mask through a stack",
        f"chain(ids, {EMBED}, Dropout(0.1), Bidirectional(LSTM(2, return_sequences=True)), BatchNormalization(), "
        "GRU(2, return_sequences=True), TimeDistributed(Dense(2)), Dense(3), Activation('tanh'), SimpleRNN(2))",
        IDS,
        EVERY,
    ),
    Case(
        "a mask in a Sequential",
        f"Sequential([Input((None,)), {EMBED}, LSTM(2, return_sequences=True), "
        "Bidirectional(GRU(2, return_sequences=True)), TimeDistributed(Dense(2)), GlobalAveragePooling1D()])",
        IDS,
        (TF_KERAS, *EVERY_3),
    ),
    Case(
        "a masked average",
        f"[GlobalAveragePooling1D()({EMBED}(ids)), Bidirectional(GRU(2, return_sequences=True))({EMBED}(ids))]",
        "ids=batch,5",
    ),
    Case(
        "what drops a mask",
        f"[GRU(2)(layer({EMBED}(ids))) for layer in (Conv1D(2, 1), Lambda(lambda t: t * 2), Identity(), "
        "Rescaling(2.0), Normalization(), LayerNormalization(), UnitNormalization(), ReLU(), GaussianNoise(0.1), "
        "Reshape((-1, 3)), SpatialDropout1D(0.1), EinsumDense('abc,cd->abd', (None, 2)))]",
        IDS,
        (TF_KERAS, "3.3.3.keras", KERAS_3),
        12,
    ),
    Case(
        "merged masks",
        TWO.format(
            "[GRU(2, return_sequences=True)(kind()(pair)) for kind in (Add, Multiply, Maximum, Concatenate) "
            "for pair in ([a, b], [a, Embedding(7, 3)(ids2)])]"
        ),
        TWO_IDS,
        MERGING,
    ),
    Case(
        "merged masks of one length",
        TWO.format("[GRU(2)(Concatenate(axis)([a, b])) for axis in (1, 2)]"),
        "ids=batch,4 ids2=batch,4",
        MERGING,
    ),
    Case("a mask that is named", "LSTM(2)(Dense(2)(Embedding(7, 3)(ids)), mask=ids2 > 0)", TWO_IDS, MODERN),
    Case(
        "a mask within each step",
        f"LSTM(2)(TimeDistributed(LSTM(2))({EMBED}(ids)))",
        "ids=batch,3,4",
        (KERAS_2, TF_KERAS),
    ),
    Case(
        "TimeDistributed",
        "chain(x, TimeDistributed(Conv2D(2, 2)), TimeDistributed(BatchNormalization()), "
        "TimeDistributed(MaxPooling2D()), TimeDistributed(Flatten()), "
        "TimeDistributed(model_of(lambda y: BatchNormalization()(Dense(2)(y)), (4,))))",
        "x=batch,seq,5,4,1",
    ),
    Case(
        "Attention",
        "[Attention()([x, y]), Attention(use_scale=True)([x, y, Dense(3)(y)], return_attention_scores=True), "
        "Attention(use_scale=True, score_mode='concat')([x, y]), AdditiveAttention()([x, y]), "
        "AdditiveAttention(use_scale=False)([x, x], use_causal_mask=True)]",
        "x=batch,4,3 y=batch,other,3",
        MODERN,
    ),
    Case(
        "masked Attention",
        TWO.format(
            "[GlobalAveragePooling1D()(Attention()([a, b])), AdditiveAttention()([a, b], use_causal_mask=True)]"
        ),
        "ids=batch,4 ids2=batch,4",
        (TF_KERAS, "3.15.1.keras", KERAS_3),
    ),
    Case(
        "MultiHeadAttention",
        "[MultiHeadAttention(2, 3)(x, x), MultiHeadAttention(2, 2, 4, use_bias=False, output_shape=(2, 3))(x, y, "
        "Dense(2)(y), return_attention_scores=True)]",
        f"{STEPS} y=batch,other,2",
        (*MODERN, "tf_keras.keras", "newest"),
    ),
    Case("causal attention", "MultiHeadAttention(2, 2)(query=x, value=x, use_causal_mask=True)", STEPS, MODERN, 11),
    Case(
        "attention over an image",
        "[MultiHeadAttention(2, 2, attention_axes=axes)(x, x, return_attention_scores=True) "
        "for axes in (None, (1,), (2,))]",
        "x=batch,2,3,2",
        MODERN,
    ),
    Case(
        "masked MultiHeadAttention",
        TWO.format(
            "[(y, GlobalAveragePooling1D()(y)) for y in (MultiHeadAttention(2, 2)(a, b), "
            "MultiHeadAttention(2, 2, dropout=0.1)(a, b))]"
        ),
        f"{IDS} ids2=batch,other",
        (TF_KERAS, *EVERY_3),
    ),
    Case(
        "a masked transformer",
        f"(lambda block: GlobalAveragePooling1D()(block(block({EMBED}(ids)))))(lambda y: "
        "(lambda z: LayerNormalization()(Add()([z, Dense(3)(z)])))(LayerNormalization()(Add()([y, "
        "MultiHeadAttention(2, 2)(y, y)]))))",
        IDS,
        (TF_KERAS, *EVERY_3),
    ),
    Case(
        "a masked transformer with a Sequential",
        f"(lambda y: GlobalAveragePooling1D()(Add()([y, Sequential([Dense(3)])(y)])))((lambda e: "
        f"Dropout(0.1)(Add()([e, MultiHeadAttention(2, 2)(e, e)])))({EMBED}(ids)))",
        IDS,
        (TF_KERAS, *EVERY_3),
    ),
    Case(
        "an attention mask",
        "MultiHeadAttention(2, 2)(x, x, attention_mask=ids)",
        "x=batch,4,3 ids=batch,4,4:bool",
        MODERN,
    ),
    Case(
        "GroupedQueryAttention",
        "[GroupQueryAttention(2, 4, 2)(x, x, use_causal_mask=True), MultiHeadAttention(2, 2, sliding_window=2)(x, x)]",
        targets=(KERAS_3,),
    ),
]
