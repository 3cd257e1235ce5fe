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
