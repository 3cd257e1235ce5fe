"""Exporting many variants of an operator as the outputs of one model."""

import torch

from tests.pytorch.helpers import OUT, Lambda, exported
from tests.support.running import assert_computes


def assert_all_agree(variants, inputs, *samples, **options):
    """`variants` gives a dict of tensors. onnxport's own verification is off, so that it decides nothing."""
    assert exported(Lambda(variants), inputs, verify="off", **options).method == "dynamo"
    for sample in samples:
        x = torch.randn(sample) if isinstance(sample, tuple) else sample
        with torch.no_grad():
            outputs = {name: result.numpy() for name, result in variants(x).items()}
        assert_computes(OUT, [{"inputs": {"x": x.numpy()}, "outputs": outputs}])
