"""Convolution, pooling and resizing."""

from tests.keras.real import KERAS_2, KERAS_3, MODERN, SINCE_2, TF_KERAS, THEANO_2, Case

IMAGE, OPEN, VOLUME = "x=batch,7,6,2", "x=batch,h,w,2", "x=batch,4,5,4,2"
ALL = (THEANO_2, *SINCE_2)
WINDOWS = "for k, s in [(3, 1), (3, 2), (2, 1), (2, 2), (4, 3), (1, 2), ((2, 3), (2, 1))] for p in ('valid', 'same')"
FIRST = "data_format='channels_first'"

CASES = [
    Case("Conv2D", f"[Conv2D(2, k, strides=s, padding=p)(x) {WINDOWS}]", IMAGE, ALL),
    Case("Conv2D of any size", f"[Conv2D(1, k, strides=s, padding=p)(x) {WINDOWS}]", OPEN, ALL),
    Case(
        "dilated Conv2D",
        "[Conv2D(2, k, dilation_rate=(2, 3), padding='same', use_bias=False, activation='softmax')(x) for k in (2, 3)]",
        OPEN,
        ALL,
    ),
    Case(
        "channels first",
        f"chain(x, Conv2D(3, 3, padding='same', {FIRST}), BatchNormalization(axis=1), MaxPooling2D({FIRST}), "
        f"ZeroPadding2D({FIRST}), UpSampling2D({FIRST}), Cropping2D(1, {FIRST}), Conv2DTranspose(2, 3, {FIRST}), "
        f"GlobalAveragePooling2D({FIRST}))",
        "x=batch,2,6,7",
        (THEANO_2, KERAS_2, TF_KERAS),
    ),
    Case("grouped Conv2D", "Conv2D(4, 3, groups=2)(x)", IMAGE, MODERN),
    Case(
        "Conv1D",
        "[Conv1D(2, 3, padding=p, **s)(x) for p in ('valid', 'same', 'causal') "
        "for s in ({}, {'strides': 2}, {'dilation_rate': 2})]",
        "x=batch,seq,3",
    ),
    Case("Conv1D", "[Conv1D(2, 2, padding=p, strides=2)(x) for p in ('valid', 'same', 'causal')]", targets=(THEANO_2,)),
    Case("Conv3D", "[Conv3D(2, (2, 3, 2), strides=(1, 2, 2), padding=p)(x) for p in ('valid', 'same')]", VOLUME, ALL),
    Case(
        "depthwise and separable",
        "[DepthwiseConv2D(3, 2, 'same', 2)(x), DepthwiseConv2D(2, use_bias=False)(x), "
        "SeparableConv2D(3, 3, strides=2, padding='same', depth_multiplier=2)(x), "
        "SeparableConv2D(3, 2, dilation_rate=2, use_bias=False)(x)]",
        IMAGE,
        ALL,
    ),
    Case(
        "even depthwise kernels",
        "[SeparableConv2D(2, 2, padding='same')(x), DepthwiseConv2D(2, padding='same')(x)]",
        IMAGE,
        ALL,
    ),
    Case("separable in one axis", "SeparableConv1D(2, 3, padding='same', depth_multiplier=2)(x)", targets=ALL),
    Case("depthwise in one axis", "DepthwiseConv1D(2, 2, 'same', 2)(x)", targets=MODERN),
    Case("Conv2DTranspose", f"[Conv2DTranspose(1, k, strides=s, padding=p)(x) {WINDOWS}]", OPEN),
    Case(
        "Conv2DTranspose",
        "[Conv2DTranspose(3, 3, strides=s, padding=p)(x) for s in (1, 2) for p in ('valid', 'same')]",
        IMAGE,
        (THEANO_2,),
    ),
    Case(
        "output padding",
        "[Conv2DTranspose(1, k, strides=3, padding=p, output_padding=(1, 2))(x) for k in (3, 4) "
        "for p in ('valid', 'same')]",
        "x=batch,3,4,2",
    ),
    Case(
        "dilated Conv2DTranspose",
        "[Conv2DTranspose(3, 3, dilation_rate=2, padding=p)(x) for p in ('valid', 'same')]",
        IMAGE,
        (TF_KERAS,),
    ),
    Case("Conv1DTranspose", "Conv1DTranspose(2, 4, 2, 'same')(x)", targets=MODERN),
    Case("Conv3DTranspose", "Conv3DTranspose(1, 3, strides=(1, 2, 1), padding='same')(x)", VOLUME),
    Case(
        "locally connected",
        f"[LocallyConnected2D(2, (3, 2), strides=(2, 3))(x), LocallyConnected2D(3, (4, 2), {FIRST})(x), "
        "LocallyConnected1D(2, 3, strides=2)(Reshape((7, 12))(x))]",
        IMAGE,
        (KERAS_2, TF_KERAS),
    ),
    Case(
        "pooling",
        f"[kind(k, s, p)(x) for kind in (MaxPooling2D, AveragePooling2D) {WINDOWS}]",
        IMAGE,
        (*ALL, "2.1.4:theano"),
    ),
    Case(
        "pooling of any size",
        f"[kind(k, s, p)(x) for kind in (MaxPooling2D, AveragePooling2D) {WINDOWS}]",
        OPEN,
        (THEANO_2, TF_KERAS),
    ),
    Case(
        "pooling in one axis",
        "[kind(3, 2, 'same')(x) for kind in (MaxPooling1D, AveragePooling1D)] + "
        "[MaxPooling1D(2)(x), GlobalMaxPooling1D()(x), GlobalAveragePooling1D()(x)]",
        "x=batch,seq,3",
        ALL,
    ),
    Case(
        "pooling in three axes",
        "[kind((2, 3, 2), padding='same')(x) for kind in (MaxPooling3D, AveragePooling3D)] + "
        "[GlobalMaxPooling3D()(x), GlobalAveragePooling3D()(x)]",
        VOLUME,
        ALL,
    ),
    Case(
        "global pooling",
        "[kind(keepdims=keep)(y) for kind in (GlobalMaxPooling2D, GlobalAveragePooling2D) for keep in (False, True) "
        "for y in (x, Conv2D(2, 2)(x))]",
        OPEN,
        MODERN,
    ),
    Case(
        "adaptive pooling",
        "[kind(2)(y) for kind, y in zip([AdaptiveAveragePooling3D, AdaptiveMaxPooling3D, AdaptiveAveragePooling2D, "
        "AdaptiveMaxPooling2D, AdaptiveAveragePooling1D, AdaptiveMaxPooling1D], [x, x] + "
        "[Reshape((8, 4, 2))(x)] * 2 + [Reshape((8, 8))(x)] * 2)]",
        "x=batch,4,4,2,2",
        (KERAS_3,),
    ),
    Case(
        "padding and cropping",
        "[ZeroPadding2D(((1, 0), (2, 3)))(Conv2D(2, 1)(x)), ZeroPadding2D(1)(x), "
        "Cropping2D(((1, 0), (2, 1)))(Conv2D(2, 1)(x)), MaxPooling2D(3, 2)(ZeroPadding2D(1)(Conv2D(2, 1)(x)))]",
        OPEN,
    ),
    Case(
        "one and three axes",
        "[ZeroPadding3D((1, 0, 2))(x), Cropping3D(((1, 0), (0, 2), (1, 1)))(x), UpSampling3D((2, 1, 3))(x), "
        "ZeroPadding1D((1, 2))(y), Cropping1D((0, 1))(y), UpSampling1D(3)(y)]",
        f"{VOLUME} y=batch,4,3",
    ),
    Case(
        "UpSampling2D",
        "[UpSampling2D((2, 3), interpolation=method)(x) for method in ('nearest', 'bilinear')]",
        "x=batch,3,4,2",
    ),
    Case("UpSampling2D of any size", "UpSampling2D(interpolation='bilinear')(x)", "x=batch,h,w,1", MODERN, 11),
    Case(
        "Resizing",
        "[Resizing(*size, method, crop_to_aspect_ratio=crop)(x) for size in [(3, 5), (10, 4)] "
        "for method in ('bilinear', 'nearest') for crop in (False, True)] + "
        "[CenterCrop(4, 3)(x), CenterCrop(8, 3)(x), RandomCrop(7, 6)(x)]",
        IMAGE,
        MODERN,
    ),
    Case(
        "Resizing of any size", "[Resizing(6, 12, method)(x) for method in ('bilinear', 'nearest')]", OPEN, MODERN, 11
    ),
    Case("RandomCrop", "RandomCrop(3, 4)(x)", IMAGE, (TF_KERAS,)),
    Case(
        "squeeze and excitation",
        "(lambda y: Add()([x, Multiply()([y, chain(y, GlobalAveragePooling2D(), Dense(2, activation='sigmoid'), "
        "Reshape((1, 1, 2)))])]))(Conv2D(2, 3, padding='same')(x))",
        OPEN,
    ),
]
