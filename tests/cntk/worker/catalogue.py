"""Records every registered case."""

import zlib

import numpy as np

from . import feed_forward, recurrent, sweeps  # noqa: F401
from .kit import CASES, Maker, record


def main(request):
    fixtures = []
    for name, (build, settings) in CASES.items():
        settings = dict(settings)
        m = Maker(zlib.crc32(name.encode()), settings.pop("dtype", np.float32))
        fixtures.append(record(name, m, build(m), **settings))
    return fixtures
