"""Dense layers, activations, normalisation and merging."""

from tests.keras.real import KERAS_2, KERAS_3, MODERN, SINCE_2, TF_KERAS, THEANO_2, Case

PAIR = "x=batch,4,3 y=batch,4,3"
AUGMENTATIONS = (
    "[chain(x, RandomFlip(), RandomRotation(0.3), RandomZoom(0.3), RandomTranslation(0.2, 0.2), RandomContrast(0.3), "
    "RandomBrightness(0.3), {}, Dense(2))]"
)


def activations(names):
    return f"[Activation(name)(Dense(3)(x)) for name in {names.split()}]"


CASES = [
    Case("Dense", "[Dense(5, activation='relu')(x), Dense(2, use_bias=False)(Flatten()(x))]"),
    Case(
        "activations",
        activations("linear relu tanh sigmoid hard_sigmoid elu selu softplus softsign softmax exponential"),
        targets=(THEANO_2, *SINCE_2),
    ),
    Case("later activations", activations("swish gelu mish"), targets=MODERN),
    Case(
        "TensorFlow's functions as activations",
        "[Activation(f)(x) for f in (tf.nn.relu6, tf.nn.leaky_relu, tf.nn.softmax, tf.nn.log_softmax, tf.nn.silu)]",
        targets=(TF_KERAS, "tf_keras.keras"),
    ),
    Case(
        "Keras 3's activations",
        activations(
            "relu6 leaky_relu log_softmax celu hard_silu hard_swish hard_tanh hard_shrink soft_shrink tanh_shrink "
            "log_sigmoid sparse_sigmoid sparse_plus squareplus"
        ),
        targets=(KERAS_3,),
    ),
    Case(
        "a layer as an activation",
        "[Dense(2, activation=f)(x) for f in (LeakyReLU(0.1), ReLU(0.5), ELU(2.0))]",
        targets=(*MODERN, "newest"),
    ),
    Case(
        "ReLU", "[ReLU(*s)(x) for s in [(), (0.5,), (None, 0.2), (1.0, 0.1, 0.3), (None, 0, 0.4), (6.0,), (1.0, 0.3)]]"
    ),
    Case("leaky activations", "[LeakyReLU()(x), LeakyReLU(0.1)(x), ELU(0.7)(x), Softmax(1)(x), Softmax()(x)]"),
    Case("ThresholdedReLU", "ThresholdedReLU(0.4)(x)", targets=(KERAS_2, TF_KERAS)),
    Case("Softmax over two axes", "Softmax([1, 2])(x)", targets=MODERN),
    Case(
        "PReLU",
        "[PReLU()(x), PReLU(shared_axes=[1, 2])(Conv2D(3, 1)(x)), PReLU(shared_axes=[1])(Conv2D(3, 1)(x))]",
        "x=batch,4,5,2",
    ),
    Case(
        "what acts only in training",
        "chain(x, Dropout(0.5), SpatialDropout1D(0.5), GaussianNoise(1.0), GaussianDropout(0.5), AlphaDropout(0.5), "
        "ActivityRegularization(0.1), Reshape((2, 2, 3)), SpatialDropout2D(0.5), Reshape((2, 2, 1, 3)), "
        "SpatialDropout3D(0.5))",
    ),
    Case(
        "augmentation",
        AUGMENTATIONS.format("RandomHeight(0.2), RandomWidth(0.2), Identity()"),
        "x=batch,4,4,3",
        (TF_KERAS,),
    ),
    Case(
        "augmentation",
        AUGMENTATIONS.format(
            "RandomColorDegeneration(0.5), RandomColorJitter(brightness_factor=0.3), RandomElasticTransform(), "
            "RandomErasing(), RandomGaussianBlur(), RandomGrayscale(1.0), RandomHue(0.5), RandomInvert(), "
            "RandomPerspective(), RandomSaturation(0.5), RandomSharpness(0.5), RandomShear(0.3), Identity()"
        ),
        "x=batch,4,4,3",
        (KERAS_3,),
    ),
    Case(
        "EinsumDense",
        "[EinsumDense('abc,cde->abde', (None, 2, 5), 'tanh', 'de')(x), "
        "EinsumDense('...x,xy->...y', 2, bias_axes='y')(x), EinsumDense('ab...,bc->ac...', (2,), bias_axes='c')(x)]",
        targets=MODERN,
        least_opset=12,
    ),
    Case("Embedding", "[Embedding(7, 3)(ids), Embedding(7, 2)(ids2)]", "ids=batch,seq ids2=batch,3:int32"),
    Case(
        "CategoryEncoding",
        "[CategoryEncoding(7, mode)(ids) for mode in ('multi_hot', 'count')] + [CategoryEncoding(7, 'one_hot')(ids2)]",
        "ids=batch,4:int32 ids2=batch,1:int64",
        MODERN,
    ),
    Case(
        "BatchNormalization",
        "[BatchNormalization(**s)(x) for s in [{}, {'axis': 1, 'epsilon': 0.1}, {'scale': False}, "
        "{'center': False}]] + [BatchNormalization()(Conv1D(2, 2)(x))]",
        targets=(THEANO_2, *SINCE_2),
    ),
    Case(
        "BatchNormalization of other kinds",
        "[BatchNormalization([1, 2])(Conv1D(2, 1)(x)), SyncBatchNormalization()(x)]",
        targets=(TF_KERAS,),
    ),
    Case(
        "BatchNormalization that keeps training",
        "[BatchNormalization()(x, training=True), frozen(BatchNormalization())(x, training=True)]",
        targets=(*SINCE_2, "3.9.2.keras"),
    ),
    Case(
        "LayerNormalization",
        "[LayerNormalization(**s)(x) for s in [{}, {'axis': 1}, {'axis': [1, 2], 'epsilon': 0.1}, {'scale': False, "
        "'center': False}]]",
        targets=MODERN,
    ),
    Case(
        "Keras 3's normalisation",
        "[LayerNormalization(rms_scaling=True)(x), RMSNormalization()(x)]",
        targets=(KERAS_3,),
    ),
    Case(
        "GroupNormalization",
        "[GroupNormalization(2)(x), GroupNormalization(-1, center=False)(x), UnitNormalization()(x), "
        "UnitNormalization([1, 2])(x)]",
        "x=batch,h,3,4",
        MODERN,
    ),
    Case("SpectralNormalization", "SpectralNormalization(Dense(2, 'tanh'))(x)", targets=MODERN),
    Case(
        "Normalization",
        "[Normalization()(x), Normalization(None)(x), Normalization(1, invert=True)(x), "
        "Normalization(mean=[1, 2, 3], variance=[4, 0.5, 2])(x), Normalization(None, mean=2.0, variance=3.0)(x)]",
        targets=(*MODERN, "tf_keras.keras", "newest"),
    ),
    Case("Rescaling", "[Rescaling(1 / 255)(ids), Rescaling([1.0, 2.0, 3.0], -1)(ids)]", "ids=batch,4,3:uint8", MODERN),
    Case(
        "merging",
        "[kind()([x, y, Dense(3)(x)]) for kind in (Add, Multiply, Average, Maximum, Minimum)] + "
        "[Subtract()([x, y]), Concatenate(1)([x, y]), Concatenate()([y, x]), Add()([x, GlobalMaxPooling1D()(y)])]",
        PAIR,
    ),
    Case(
        "Dot",
        "[Dot(1)([x, y]), Dot(-1, normalize=True)([x, y]), Dot([2, 1])([x, v]), Dot([1, 2])([v, x]), "
        "Dot(1)([v, Dense(3)(v)])]",
        f"{PAIR} v=batch,3",
    ),
    Case("Dot of four axes", "Dot([3, 1])([x, y])", "x=batch,2,4,3 y=batch,3,2", MODERN),
    Case(
        "reshaping",
        "[Flatten()(x), Flatten('channels_first')(x), Reshape((-1, 2))(x), Permute((2, 1))(x), "
        "RepeatVector(2)(Flatten()(x))]",
    ),
    Case("reshaping an open axis", "[Reshape((-1, 2, 2))(x), Flatten()(x)]", "x=batch,seq,4", MODERN),
]
