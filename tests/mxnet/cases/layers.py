"""The layers of convolutional networks and detectors."""

from tests.mxnet.real import Case

IMAGE, ANY_SIZE, LINE, VOLUME = "x=batch,4,7,8", "x=batch,2,h,w", "x=batch,2,9", "x=batch,2,4,5,4"
DETECTIONS, REGIONS = "detections=batch,24,6", "x=2,2,7,8 regions=4,5"
SSD = "x=batch,4,36 y=batch,144"
ANCHORS = "op('_contrib_MultiBoxPrior', mx.sym.zeros((1, 1, 3, 4)), sizes=(0.6, 0.4), ratios=(1, 2))"
SSD_HEAD = f"op('softmax', x, axis=1), y, {ANCHORS}"


def layer(name, kind, settings, inputs=IMAGE, least_opset=9):
    return Case(name, f"op({kind!r}, x, {settings})", inputs, least_opset)


def pools(name, settings, inputs=IMAGE):
    kinds = "[('max', 1), ('avg', 1), ('avg', 0), ('sum', 1)]"
    return Case(name, f"[op('Pooling', x, pool_type=k, count_include_pad=c, {settings}) for k, c in {kinds}]", inputs)


def nms(name, settings, inputs=DETECTIONS):
    return Case(name, f"op('_contrib_box_nms', detections, {settings})", inputs, 11)


CASES = [
    layer("Convolution", "Convolution", "kernel=(3, 2), stride=(2, 1), pad=(1, 2), num_filter=3", ANY_SIZE),
    layer("grouped Convolution", "Convolution", "kernel=(2, 2), dilate=(2, 3), num_filter=6, num_group=2, no_bias=1"),
    layer("1-D Convolution", "Convolution", "kernel=3, stride=(2,), num_filter=2, layout='NCW'", LINE),
    layer("3-D Convolution", "Convolution", "kernel=(2, 3, 1), pad=(1, 0, 0), num_filter=2", VOLUME),
    layer("Convolution_v1", "Convolution_v1", "kernel=(3, 3), num_filter=2"),
    layer("Deconvolution", "Deconvolution", "kernel=(4, 3), stride=(2, 2), pad=(1, 0), num_filter=2", ANY_SIZE),
    layer(
        "Deconvolution with adj",
        "Deconvolution",
        "kernel=(3, 3), stride=(2, 3), pad=(1, 0), adj=(1, 2), num_filter=2, num_group=2, no_bias=False",
    ),
    layer("dilated Deconvolution", "Deconvolution", "kernel=(2, 2), dilate=(2, 1), num_filter=1"),
    layer(
        "Deconvolution to a size",
        "Deconvolution",
        "kernel=(4, 4), stride=(2, 2), pad=(9, 9), target_shape=(13, 16), num_filter=1",
    ),
    layer("1-D Deconvolution", "Deconvolution", "kernel=(3,), stride=(2,), num_filter=2", LINE),
    pools("Pooling", "kernel=(3, 2), stride=(2, 2), pad=(1, 0)"),
    pools("Pooling with defaults", "kernel=(2, 3)", ANY_SIZE),
    pools("Pooling rounded up", "kernel=(4, 3), stride=(3, 2), pad=(1, 1), pooling_convention='full'", "x=batch,2,9,8"),
    pools("Pooling rounded up at any size", "kernel=(3, 2), stride=(2, 2), pooling_convention='full'", ANY_SIZE),
    pools(
        "padded Pooling at any size", "kernel=(3, 3), stride=(2, 2), pad=(1, 1), pooling_convention='full'", ANY_SIZE
    ),
    layer(
        "a window wholly in the padding",
        "Pooling",
        "kernel=(2, 2), stride=(2, 2), pad=(1, 1), pooling_convention='full'",
        ANY_SIZE,
    ),
    pools("global Pooling", "kernel=(2, 2), pad=(1, 1), global_pool=True", ANY_SIZE),
    pools("1-D Pooling", "kernel=(3,), stride=(2,), pad=(1,)", LINE),
    pools("3-D Pooling", "kernel=(2, 2, 3), stride=(2, 2, 2), pooling_convention='full'", VOLUME),
    pools("Pooling with the channels last", "kernel=(2, 3), stride=(2, 2), layout='NHWC'"),
    Case("lp Pooling", "[op('Pooling', x + 4, kernel=(2, 2), pool_type='lp', p_value=p) for p in (1, 2, 3)]", ANY_SIZE),
    Case(
        "Pooling_v1",
        "[op('Pooling_v1', x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type=k, pooling_convention='full')"
        " for k in ('max', 'avg', 'sum')]",
        IMAGE,
    ),
    Case("adaptive pooling", "[op('_contrib_AdaptiveAvgPooling2D', x, output_size=s) for s in (1, 3, (7, 2))]", IMAGE),
    Case("ROIPooling", "op('ROIPooling', x, regions, pooled_size=(2, 3), spatial_scale=0.5)", REGIONS),
    Case("ROIAlign", "op('_contrib_ROIAlign', x, regions, pooled_size=(2, 3), spatial_scale=0.5)", REGIONS, 10),
    Case(
        "aligned ROIAlign",
        "op('_contrib_ROIAlign', x, regions, pooled_size=(2, 2), spatial_scale=0.5, sample_ratio=2, aligned=True)",
        REGIONS,
        16,
    ),
    Case("BatchNorm", "each('BatchNorm BatchNorm_v1', x)", ANY_SIZE),
    layer("scaled BatchNorm", "BatchNorm", "fix_gamma=False, eps=0.1, use_global_stats=True", "x=batch,5"),
    layer("BatchNorm on the last axis", "BatchNorm", "fix_gamma=False, axis=-1", LINE),
    layer("SyncBatchNorm", "_contrib_SyncBatchNorm", "fix_gamma=False, key='k', ndev=1", ANY_SIZE),
    layer("CuDNNBatchNorm", "BatchNorm", "saved_as='CuDNNBatchNorm'", ANY_SIZE),
    layer("InstanceNorm", "InstanceNorm", "", ANY_SIZE),
    Case("LayerNorm", "[op('LayerNorm', x), op('LayerNorm', x, axis=1, eps=0.1)]"),
    layer("GroupNorm", "GroupNorm", "num_groups=2", "x=batch,4,h,3"),
    Case("L2Normalization", "[op('L2Normalization', x, mode=m) for m in ('instance', 'channel', 'spatial')]", ANY_SIZE),
    Case("LRN", "[op('LRN', x * 30, nsize=3), op('LRN', x, nsize=5, alpha=0.5, beta=0.4, knorm=1)]", "x=batch,6,2,3"),
    Case(
        "image transforms",
        "op('_image_normalize', op('_image_to_tensor', lengths), mean=(0.1, 0.2, 0.3), std=(1, 2, 3))",
        "lengths=batch,4,5,3:uint8",
    ),
    Case("FullyConnected", "[op('FullyConnected', x, num_hidden=2), op('FullyConnected', x, num_hidden=2, no_bias=1)]"),
    layer("FullyConnected on the last axis", "FullyConnected", "num_hidden=2, flatten=False", "x=batch,seq,3"),
    Case("softmax", "each('softmax log_softmax softmin', x) + each('softmax softmin', x, axis=1, temperature=2.5)"),
    Case("SoftmaxActivation", "[op('SoftmaxActivation', x, mode=m) for m in ('instance', 'channel')]", ANY_SIZE),
    Case("SoftmaxOutput", "each('SoftmaxOutput Softmax', x)"),
    Case("SoftmaxOutput by position", "[op('SoftmaxOutput', x, multi_output=1), op('Softmax', x, preserve_shape=1)]"),
    Case("a computed label", "op('SoftmaxOutput', x, op('Reshape', weight('label', 2, 1), shape=-1))", "x=2,4"),
    Case(
        "regression heads",
        "each('LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput SVMOutput', x)",
        "x=batch,4",
    ),
    Case("sparseness penalty", "op('IdentityAttachKLSparseReg', x)", "x=batch,4"),
    Case(
        "the heads of plugins",
        "[op('SoftmaxOutput', x, saved_as='WarpCTC'), op('LinearRegressionOutput', x, saved_as='MoonOutput')]",
        "x=batch,4",
    ),
    layer("UpSampling", "UpSampling", "scale=3, sample_type='nearest', num_args=1", "x=batch,1,h,w"),
    Case(
        "UpSampling of several inputs",
        "[op('UpSampling', x, y, scale=2, sample_type='nearest', num_args=2, multi_input_mode=m)"
        " for m in ('concat', 'sum')]",
        "x=batch,2,4,2 y=batch,2,2,1",
    ),
    Case(
        "bilinear UpSampling",
        "[op('UpSampling', x, scale=s, sample_type='bilinear', num_filter=2, num_args=2) for s in (2, 3)]",
        "x=batch,2,seq,3",
    ),
    Case(
        "BilinearResize2D",
        "[op('_contrib_BilinearResize2D', x, height=h, width=5, align_corners=a) for h in (1, 9) for a in (0, 1)]",
        "x=batch,1,4,7",
    ),
    Case(
        "BilinearResize2D by a scale",
        "[op('_contrib_BilinearResize2D', x, scale_height=1.5, scale_width=0.7, align_corners=a) for a in (0, 1)]",
        "x=batch,1,h,w",
        11,
    ),
    Case(
        "BilinearResize2D by parity",
        "[op('_contrib_BilinearResize2D', x, mode=m, scale_height=2, scale_width=2)"
        " for m in ('odd_scale', 'to_even_down', 'to_even_up', 'to_odd_down', 'to_odd_up')]",
        "x=batch,1,5,4",
    ),
    Case(
        "BilinearResize2D like another",
        "op('_contrib_BilinearResize2D', x, y, mode='like')",
        "x=batch,1,3,4 y=batch,1,h,w",
        11,
    ),
    Case("affine grid", "op('GridGenerator', x, transform_type='affine', target_shape=(3, 4))", "x=batch,6"),
    Case(
        "warping by a flow",
        "op('BilinearSampler', x, op('GridGenerator', y, transform_type='warp'))",
        "x=batch,2,4,5 y=batch,2,4,5",
        16,
    ),
    Case(
        "SpatialTransformer",
        "op('SpatialTransformer', x, unit, target_shape=(3, 4), transform_type='affine', sampler_type='bilinear')",
        "x=batch,2,4,5 unit=batch,6",
        16,
    ),
    Case("MultiBoxPrior", "[x * 2, op('_contrib_MultiBoxPrior', x, sizes=(0.5, 0.2), ratios=(2, 1, 0.5))]", IMAGE),
    layer(
        "MultiBoxPrior at any size",
        "_contrib_MultiBoxPrior",
        "sizes=0.4, clip=True, steps=(0.1, 0.2), offsets=(0.2, 0.7), saved_as='MultiBoxPrior'",
        "x=batch,1,h,w",
        11,
    ),
    Case("MultiBoxDetection", f"op('_contrib_MultiBoxDetection', {SSD_HEAD}, threshold=0.3)", SSD, 11),
    Case(
        "MultiBoxDetection of the best few",
        f"op('_contrib_MultiBoxDetection', {SSD_HEAD}, threshold=0.35, nms_topk=12, force_suppress=True, clip=False,"
        " nms_threshold=0.3, variances=(0.2, 0.1, 0.3, 0.1), saved_as='MultiBoxDetection')",
        SSD,
        11,
    ),
    Case(
        "MultiBoxDetection without suppression",
        f"op('_contrib_MultiBoxDetection', {SSD_HEAD}, threshold=0.4, nms_threshold=-1)",
        SSD,
        11,
    ),
    Case(
        "MultiBoxDetection at any size",
        "op('_contrib_MultiBoxDetection', x.reshape((0, 0, -1)).softmax(axis=1), y.flatten(),"
        " op('_contrib_MultiBoxPrior', x, sizes=0.5), threshold=0.4, nms_topk=14)",
        "x=batch,3,seq,3 y=batch,4,seq,3",
        11,
    ),
    Case(
        "box_decode",
        "[op('_contrib_box_decode', x, positive, std0=0.1, std3=0.5, clip=0.4, format=f)"
        " for f in ('center', 'corner')]",
        "x=batch,5,4 positive=1,5,4",
    ),
    nms("box_nms", "overlap_thresh=0.3"),
    nms("box_nms by class", "overlap_thresh=0.2, id_index=0, topk=12, valid_thresh=0.1"),
    nms("box_nms with a background", "overlap_thresh=0.4, id_index=0, background_id=1, force_suppress=True"),
    nms("box_nms of any number", "overlap_thresh=0.1, id_index=0, topk=8", "detections=batch,2,h,6"),
    nms("box_nms of nothing", "valid_thresh=5, id_index=0", "detections=h,6"),
    nms("box_nms to centres", "out_format='center', saved_as='_contrib_box_non_maximum_suppression'"),
    nms("box_nms from centres", "in_format='center', overlap_thresh=0.2"),
    Case(
        "ChannelwiseConvolution",
        "op('Convolution', x, kernel=(3, 3), num_filter=4, num_group=4, stride=(2, 2),"
        " saved_as='ChannelwiseConvolution')",
        "x=batch,4,h,w",
    ),
    *(
        Case(
            f"same pooling over {size} steps",
            "[op('Pooling', x, kernel=(k,), stride=(s,), pool_type=t, pooling_convention='same', pad=(0, 0, 0))"
            " for k, s in ((3, 2), (2, 3), (4, 1)) for t in ('max', 'avg')]",
            f"x=batch,2,{size}",
        )
        for size in ("seq", 7)
    ),
    *(
        Case(
            f"{kind}Convolution with {name}",
            f"op('_contrib_{kind}Convolution', x, op('Convolution', x, num_filter={12 * parts}, {window}) * 2,"
            + f" op('Convolution', x, num_filter={6 * parts}, {window}).sigmoid()," * ("Modulated" in kind)
            + f" num_filter=4, num_deformable_group={parts}, {window}, {more})",
            inputs,
            16,
        )
        for kind in ("Deformable", "ModulatedDeformable")
        for name, inputs, parts, window, more in (
            ("padding", "x=batch,2,h,w", 1, "kernel=(3, 2), pad=(1, 1)", "no_bias=True"),
            ("groups", "x=batch,4,7,6", 2, "kernel=(2, 3), stride=(2, 1), dilate=(1, 2), pad=(0, 2)", "num_group=2"),
        )
    ),
]
