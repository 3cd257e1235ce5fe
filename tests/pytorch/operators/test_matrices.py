import pytest
import torch

from tests.pytorch.helpers import Lambda, refused
from tests.pytorch.operators.comparing import assert_all_agree

pytestmark = pytest.mark.slow

CAMERA = torch.tensor([[500.0, 0, 320, 0], [0, 480, 240, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
ZERO_DIAGONAL = torch.tensor([[0.0, 2, 0, 1], [3, 0, 1, 0], [0, 1, 0, 4], [1, 0, 5, 0]])
TINY_PIVOT = ZERO_DIAGONAL + 1e-7 * torch.eye(4)


def test_small_matrices_are_inverted_and_solved():
    def variants(x):
        return {
            "inverse": torch.linalg.inv(x),
            "one": torch.inverse(x[0, :2, :2]),
            "scalar": (x[:, None, :1, :1] + 1).inverse(),
            "info": torch.linalg.inv_ex(x[:, :3, :3].round()).info,
            "vector": torch.linalg.solve(x, x[:, 0] + 1),
            "right": torch.linalg.solve(x[0, :2, :2], x[:, :3, :2] + 1, left=False),
        }

    samples = [CAMERA[None], TINY_PIVOT[None], torch.stack([ZERO_DIAGONAL, CAMERA, torch.eye(4) + torch.rand(4, 4)])]
    assert_all_agree(variants, "batch,4,4", *samples)


@pytest.mark.parametrize("shape", ["17,17", "n,n"])
def test_a_large_or_dynamic_matrix_is_refused_with_the_limit(shape):
    assert "fixed size up to 16x16" in refused("unsupported", "unsupported_operator", Lambda(torch.inverse), shape)


def test_a_write_to_a_diagonal():
    def variants(x):
        y = x * 2
        y.diagonal(dim1=1, dim2=2).zero_()
        y.diagonal(1, 1, 2).add_(3)
        return {"y": y}

    assert_all_agree(variants, "batch,4,4", (3, 4, 4))
