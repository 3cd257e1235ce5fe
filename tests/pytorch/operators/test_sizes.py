import math

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from tests.pytorch.helpers import Lambda, assert_agrees, exported, refused
from tests.pytorch.operators.comparing import assert_all_agree

pytestmark = pytest.mark.slow


def test_top_k_takes_as_many_as_there_are():
    def variants(x):
        strong, places = x[x > 0], (x > 0).nonzero()[:, 0]
        return {
            "axis": x.topk(min(5, x.shape[0])).values,
            "mask": strong.topk(min(5, len(strong))).values,
            "nonzero": x[places].topk(torch.sym_min(places.numel(), 5)).indices,
        }

    assert_all_agree(variants, "n", torch.rand(1), torch.rand(4), (50,), -torch.rand(9))


class AtMost(nn.Module):
    def forward(self, x):
        strong = x[x > 0.5]
        if len(strong) <= 20:
            return strong
        return strong.topk(20).values


def test_a_branch_on_a_count_is_compiled():
    exported(AtMost(), "400", verify="off")
    assert_agrees(AtMost(), torch.zeros(400), torch.linspace(0, 0.51, 400), (400,))


def test_a_branch_on_a_count_that_cannot_be_compiled_is_refused_with_its_line():
    def at_most(x, **_):
        strong = x[x[:, 0] > 0.5]
        strong = strong[:, :2] if strong.shape[1] > 2 else strong
        count = strong.shape[0]
        return strong if count <= 20 else strong[:20] * 2

    text = refused("unsupported", "data_dependent", Lambda(at_most), "400,3", verify="off")
    assert f"at test_sizes.py:{at_most.__code__.co_firstlineno + 4}, so" in text


@pytest.mark.parametrize("opset", [18, 23])
def test_attention_is_causal_where_its_flag_says_so(opset):
    def variants(x):
        keys = torch.cat([x.cos(), x], 2)
        return {
            "own": scaled_dot_product_attention(x, x, x + 1, is_causal=x.shape[2] > 1),
            "cached": scaled_dot_product_attention(x, keys, keys, is_causal=x.shape[2] > 3, scale=0.3),
        }

    assert_all_agree(variants, "batch,2,length,4", (1, 2, 1, 4), (2, 2, 3, 4), (1, 2, 21, 4), opset=opset)


def test_arithmetic_on_sizes_is_pythons():
    def variants(x):
        count = x.shape[0]
        ends = math.floor(count * 0.7), math.ceil(count / 3), round(count * 0.35), -(-count // 4)
        return {f"first_{index}": x[:end] for index, end in enumerate(ends)} | {"scaled": x.long() * (count / 2)}

    assert_all_agree(variants, "n", *[(count,) for count in (10, 30, 90, 170, 333)], dims={"n": 40})


@pytest.mark.parametrize("mode", ["nearest-exact", "bilinear", "bicubic"])
def test_a_factor_may_follow_a_size(mode):
    table = torch.randn(1, 2, 5, 7)

    def variants(x):
        factors = [(side + 0.1) / own for side, own in zip(x.shape, table.shape[2:], strict=True)]
        return {"resized": x + torch.nn.functional.interpolate(table, scale_factor=factors, mode=mode)}

    assert_all_agree(variants, "h,w", (3, 7), (16, 23), dims={"h": 9, "w": 11})


def test_a_large_image_is_normalised_as_exactly_as_a_small_one():
    def variants(x):
        return {"group": nn.functional.group_norm(x + 1, 1), "instance": nn.functional.instance_norm(x + 1)}

    assert_all_agree(variants, "1,8,h,w", (1, 8, 600, 500), dims={"h": 200, "w": 200})
