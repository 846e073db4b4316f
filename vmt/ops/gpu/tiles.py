"""Reading and writing some rows of a matrix."""

import triton
import triton.language as tl


@triton.jit
def load_rows(
    matrix: tl.tensor, rows: tl.tensor, count: tl.tensor, stride: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """Rows from `count` on are zero."""
    return tl.load(matrix + rows[:, None] * stride + tl.arange(0, WIDTH)[None, :], (rows < count)[:, None], other=0.0)


@triton.jit
def store_rows(matrix: tl.tensor, rows: tl.tensor, count: tl.tensor, stride: tl.tensor, values: tl.tensor) -> None:
    tl.store(matrix + rows[:, None] * stride + tl.arange(0, values.shape[1])[None, :], values, (rows < count)[:, None])
