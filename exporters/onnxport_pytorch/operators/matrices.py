"""Matrices: writing to a diagonal, and inverses and small systems by Gauss-Jordan elimination, step by step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MOST_ROWS = 16
LIMIT = f"only real matrices of a fixed size up to {_MOST_ROWS}x{_MOST_ROWS} are converted"


def inverse(matrix: Tensor, *, check_errors: bool = False) -> Any:
    """The inverse and `info`, as from `torch.linalg.inv_ex`."""
    if not _is_small(matrix):
        return NotImplemented
    return _eliminate(matrix, torch.eye(matrix.shape[-1], dtype=matrix.dtype))


def solve(matrix: Tensor, sides: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    """The solution and `info`, as from `torch.linalg.solve_ex`."""
    if not _is_small(matrix):
        return NotImplemented
    if sides.dim() == 1 or (sides.dim() == matrix.dim() - 1 and sides.shape == matrix.shape[:-1]):
        solution, info = _eliminate(matrix, sides[..., None])
        solution = solution[..., 0]
    elif left:
        solution, info = _eliminate(matrix, sides)
    else:
        solution, info = _eliminate(matrix.mT, sides.mT)
        solution = solution.mT
    return solution, info


def without_info(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Where PyTorch raises for a singular matrix, the file gives infinities or NaN."""
    result = function(*arguments, **options)
    return result if result is NotImplemented else result[0]


def with_diagonal(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    """What a write to `input.diagonal()` becomes. PyTorch's own form of it still writes in place."""
    if input.shape[dim1] != input.shape[dim2]:
        return NotImplemented
    is_on_it, values = (torch.diag_embed(x, offset, dim1, dim2) for x in (torch.ones_like(src), src))
    return torch.where(is_on_it != 0, values, input)


def _is_small(matrix: Tensor) -> bool:
    return isinstance(size := matrix.shape[-1], int) and size <= _MOST_ROWS and not matrix.is_complex()


def _eliminate(matrix: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
    """The solution, and the number of the first step without a pivot or else 0. The pivots are those of LAPACK."""
    size, batch = matrix.shape[-1], torch.broadcast_shapes(matrix.shape[:-2], sides.shape[:-2])
    rows = torch.cat([matrix.expand(*batch, -1, -1), sides.expand(*batch, -1, -1)], -1)
    numbers, info = torch.arange(size)[:, None], matrix.new_zeros(batch, dtype=torch.int32)
    for step in range(size):  # each step drops the column that it has cleared
        largest = rows[..., step:, :1].abs().argmax(-2, keepdim=True) + step
        pivot_row = rows.gather(-2, largest.expand(*batch, 1, rows.shape[-1]))
        info = torch.where((info == 0) & (pivot_row[..., 0, 0] == 0), step + 1, info)
        rows = torch.where(numbers == largest, rows[..., step : step + 1, :], rows)
        scaled = pivot_row[..., 1:] / pivot_row[..., :1]
        rows = torch.where(numbers == step, scaled, rows[..., 1:] - rows[..., :1] * scaled)
    return rows, info
