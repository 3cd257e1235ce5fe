"""Random small networks, compared with the real Caffe: `python -m tests.caffe.random_networks --count 300`."""

import random

from tests.caffe.building import declare, layer, noise
from tests.caffe.cases import Case
from tests.caffe.record import from_caffe
from tests.support.fixtures import survey_main


class Network:
    """Grows from one image. Each step may be invalid for the shape it meets; Caffe is left to judge that."""

    def __init__(self, rng):
        self.rng = rng
        self.text = ""
        self.top = "x"
        self.count = 0

    def pick(self, *choices):
        return self.rng.choice(choices)

    def add(self, kind, settings="", bottoms=None, *, in_place=False, tops=1):
        self.count += 1
        names = self.top if in_place else " ".join(f"t{self.count}_{index}" for index in range(tops))
        self.text += layer(kind, settings, bottoms or self.top, names, name=f"layer{self.count}")
        self.top = names

    def window(self, largest):
        values = {"kernel": (1, largest), "stride": (1, 3), "pad": (0, self.pick(0, 1, 2))}
        if self.pick(True, False):
            return " ".join(f"{key}_{side}: {self.rng.randint(*values[key])}" for key in values for side in "hw")
        return " ".join(f"{key.replace('kernel', 'kernel_size')}: {self.rng.randint(*values[key])}" for key in values)

    def convolution(self):
        settings = f"num_output: {self.pick(2, 4, 6)} group: {self.pick(1, 1, 2)} dilation: {self.pick(1, 1, 2)}"
        kind = self.pick("Convolution", "Convolution", "Convolution", "Deconvolution", "Im2col")
        self.add(kind, f"{settings} bias_term: {self.pick('true', 'false')} {self.window(3)}")

    def pooling(self):
        window = self.pick(self.window(4), self.window(4), self.window(4), "global_pooling: true")
        self.add("Pooling", f"pool: {self.pick('MAX', 'AVE')} {window}")

    def activation(self):
        kind, settings = self.pick(
            *((kind, "") for kind in ("ReLU", "Sigmoid", "TanH", "BNLL", "PReLU", "Dropout", "BatchNorm", "Bias")),
            ("ReLU", "negative_slope: 0.2"),
            ("ELU", "alpha: 0.5"),
            ("PReLU", "channel_shared: true"),
            ("Power", f"power: {self.pick(1, 2)} scale: 0.5 shift: -1"),
            ("Exp", "base: 1.5 scale: 0.1"),
            ("Scale", f"bias_term: true axis: {self.pick(1, 1, -1)} num_axes: {self.pick(0, 1, -1)}"),
        )
        self.add(kind, settings, in_place=self.pick(True, False))

    def normalisation(self):
        region = self.pick("ACROSS_CHANNELS", "WITHIN_CHANNEL")
        kind, settings = self.pick(
            ("LRN", f"norm_region: {region} local_size: {self.pick(1, 3, 5)} alpha: 0.3 k: 2"),
            ("MVN", f"across_channels: {self.pick('true', 'false')} eps: 0.5"),
            ("BatchNorm", "use_global_stats: false eps: 0.5"),
            ("Softmax", f"axis: {self.pick(1, 2, -1)}"),
        )
        self.add(kind, settings)

    def branch(self):
        start = self.top
        self.add(self.pick("AbsVal", "TanH", "PReLU"))
        self.activation()
        kind, settings = self.pick(
            ("Eltwise", self.pick("", "operation: MAX", "operation: PROD", "coeff: [-1, 0.5]")),
            ("Concat", f"axis: {self.pick(0, 1, 2, -1)}"),
            ("Scale", "axis: 0"),
        )
        self.add(kind, settings, f"{start} {self.top}")

    def crop(self):
        start = self.top
        self.add("Pooling", f"kernel_size: {self.pick(2, 3)}")
        self.add("Crop", f"axis: {self.pick(2, 3)} offset: {self.pick(0, 1)}", f"{start} {self.top}")

    def shuffle(self):
        axis = self.pick(1, 2, 3)
        self.add("Slice", f"axis: {axis} {self.pick('', 'slice_point: 1')}", tops=2)
        self.add("Concat", f"axis: {axis}", " ".join(reversed(self.top.split())))

    def reshape(self):
        tile = ("Tile", f"axis: {self.pick(0, 1, 3)} tiles: 2")
        self.add(*self.pick(tile, ("Reshape", f"shape {{ dim: {self.pick([0, 2, -1, 0], [-1, 1, 0, 0])} }}")))

    def head(self):
        kind, settings = self.pick(
            ("InnerProduct", f"num_output: 3 axis: {self.pick(1, 2, -1)} transpose: {self.pick('true', 'false')}"),
            ("SPP", f"pyramid_height: {self.pick(1, 2, 3)} pool: {self.pick('MAX', 'AVE')}"),
            ("Flatten", f"axis: {self.pick(0, 1, 2)} end_axis: {self.pick(-1, 2)}"),
            ("Reduction", f"axis: {self.pick(0, 1, 3)} operation: {self.pick('ASUM', 'SUMSQ')}"),
            ("ArgMax", "axis: 1 top_k: 2 out_max_val: true"),
        )
        self.add(kind, settings)


def random_case(seed, attempt):
    rng = random.Random(f"{seed} {attempt}")
    net = Network(rng)
    steps = [net.convolution, net.pooling, net.activation] * 2
    steps += [net.normalisation, net.branch, net.crop, net.shuffle, net.reshape]
    for step in rng.choices(steps, k=rng.randint(3, 7)):
        step()
    if rng.random() < 0.6:
        net.head()
    shape = (rng.randint(1, 3), net.pick(2, 4), rng.randint(5, 14), rng.randint(5, 14))
    return Case(f"seed {seed}", declare(x=shape) + net.text, [{"x": noise(shape, seed)}])


def _is_usable(fixture):
    """The mean of centred values is nothing but rounding error, which no two implementations share."""
    return fixture is not None and not any(abs(y).max(initial=0) < 1e-6 for y in fixture.runs[0]["outputs"].values())


def make_fixtures(seeds):
    """For each seed, the first network that Caffe runs."""
    found = {}
    for attempt in range(50):
        if waiting := [seed for seed in seeds if seed not in found]:
            recorded = from_caffe([random_case(seed, attempt) for seed in waiting])
            found |= {seed: fixture for seed, fixture in zip(waiting, recorded, strict=True) if _is_usable(fixture)}
    for fixture in found.values():
        fixture.tolerance = 1e-4
    return [found[seed] for seed in seeds]


if __name__ == "__main__":
    survey_main(make_fixtures)
