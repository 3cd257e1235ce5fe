"""Four well-known image classifiers with seeded weights, saved with their training heads as BrainScript left them."""

import cntk as C
import numpy as np

from .feed_forward import spelled_lrn
from .kit import Maker


def main(request):
    """`shrink` divides the number of channels."""
    for name, path in request["paths"].items():
        size, classes, build = NETWORKS[name]
        m = Maker(0)
        features = m.input(3, size, size, sequence="folded", name="features")
        labels = m.input(classes, sequence="folded", name="labels")
        net = Layers(m, request["shrink"])
        z = net.dense(build(net, features), classes, name="z")
        heads = [C.cross_entropy_with_softmax(z, labels, name="ce"), C.classification_error(z, labels, name="errs")]
        C.combine([*heads, C.classification_error(z, labels, topN=5, name="top5Errs"), z]).save(path)


class Layers:
    def __init__(self, m, shrink):
        self.m, self.shrink = m, shrink

    def weight(self, shape, inputs):
        return C.parameter(init=(self.m.rng.standard_normal(shape) * np.sqrt(1.5 / inputs)).astype(np.float32))

    def conv(self, x, channels, kernel, stride=1):
        shape = (max(channels // self.shrink, 1), x.shape[0], kernel, kernel)
        weight = self.weight(shape, np.prod(shape[1:]))
        return C.convolution(weight, x, (x.shape[0], stride, stride), auto_padding=[False, True, True])

    def conv_bn(self, x, channels, kernel, stride=1, gain=1):
        """Statistics near 0 and 1 keep the input's signal alive through every layer."""
        y = self.conv(x, channels, kernel, stride)
        scale, bias, mean, variance = (centre + self.m.values(y.shape[:1], 0.02) for centre in (gain, 0, 0, 1))
        learned, running = [C.parameter(init=scale), C.parameter(init=bias)], [C.constant(mean), C.constant(variance)]
        return C.batch_normalization(y, *learned, *running, True, running_count=C.constant(1))

    def conv_relu(self, x, channels, kernel, stride=1):
        y = self.conv(x, channels, kernel, stride)
        return C.relu(y + self.m.weight(y.shape[0], 1, 1, scale=0.1))

    def dense(self, x, size, name=""):
        return C.plus(
            C.times(x, self.weight((*x.shape, size), np.prod(x.shape))), self.m.weight(size, scale=0.1), name=name
        )


def pool(x, kind=C.MAX_POOLING, stride=2, padded=True):
    return C.pooling(x, kind, (3, 3), (stride, stride), [False, padded, padded])


def residual(net, x, stages, branch):
    for stage, (channels, count) in enumerate(stages):
        for index in range(count):
            stride = 2 if stage and not index else 1
            y = branch(x, channels, stride)
            x = C.relu(y + (x if x.shape == y.shape else net.conv_bn(x, y.shape[0] * net.shrink, 1, stride)))
    return C.pooling(x, C.AVG_POOLING, x.shape[1:])


def resnet20(net, x):
    def basic(x, channels, stride):
        return net.conv_bn(C.relu(net.conv_bn(x, channels, 3, stride)), channels, 3)

    return residual(net, C.relu(net.conv_bn(x, 16, 3)), ((16, 3), (32, 3), (64, 3)), basic)


def resnet152(net, x):
    def bottleneck(x, channels, stride):
        y = C.relu(net.conv_bn(C.relu(net.conv_bn(x, channels, 1)), channels, 3, stride))
        return net.conv_bn(y, 4 * channels, 1, gain=0.3)

    stem = pool(C.relu(net.conv_bn(x, 64, 7, 2)))
    return residual(net, stem, ((64, 3), (128, 8), (256, 36), (512, 3)), bottleneck)


def alexnet(net, x):
    x = pool(spelled_lrn(net.conv_relu(x, 96, 11, 4), 2, 1e-1), padded=False)
    x = pool(spelled_lrn(net.conv_relu(x, 256, 5), 2, 1e-1), padded=False)
    x = pool(net.conv_relu(net.conv_relu(net.conv_relu(x, 384, 3), 384, 3), 256, 3), padded=False)
    for _ in range(2):
        x = C.dropout(C.relu(net.dense(x, 4096 // net.shrink)), 0.5)
    return x


def inception(net, x):
    def chain(x, *steps):
        for step in steps:
            x = C.relu(net.conv_bn(x, *step))
        return x

    def mixed(x, one, narrow, three, double, pooled):
        """A block with no 1x1 branch halves the image."""
        stride = 1 if one else 2
        branches = [chain(x, (narrow, 1), (three, 3, stride)), chain(x, (narrow, 1), (double, 3), (double, 3, stride))]
        ends = [chain(x, (one, 1)), chain(pool(x, C.AVG_POOLING, 1), (pooled, 1))] if one else [pool(x)]
        return C.splice(*branches, *ends, axis=0)

    x = pool(chain(pool(chain(x, (64, 7, 2))), (64, 1), (192, 3)))
    for widths in (
        *((64, 64, 64, 96, 32), (64, 64, 96, 96, 64), (0, 128, 160, 96, 0), (224, 64, 96, 128, 128)),
        *((192, 96, 128, 128, 128), (160, 128, 160, 160, 128), (96, 128, 192, 192, 128), (0, 128, 192, 256, 0)),
        *((352, 192, 320, 224, 128), (352, 192, 320, 224, 128)),
    ):
        x = mixed(x, *widths)
    return C.pooling(x, C.AVG_POOLING, x.shape[1:])


NETWORKS = {
    "resnet20": (32, 10, resnet20),
    "resnet152": (224, 1000, resnet152),
    "alexnet": (227, 1000, alexnet),
    "inception": (224, 1000, inception),
}
