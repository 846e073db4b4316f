"""Pictures to tokens."""

from torch import Tensor, nn

from vmt.base.errors import VmtError
from vmt.ops.positions import Grid


class Patches(nn.Module):
    """Cuts a picture into squares and projects each. Pixels beyond the last whole square are unused."""

    def __init__(self, size: int, width: int, bias: bool = True) -> None:
        super().__init__()
        self.size = size
        self.project = nn.Linear(3 * size * size, width, bias)

    def cut(self, pixels: Tensor) -> tuple[Tensor, Grid]:
        """(batch, 3, height, width) to (batch, tokens, 3 * size * size)."""
        size = self.size
        if pixels.ndim != 4 or pixels.shape[1] != 3 or min(pixels.shape[2:]) < size:
            raise VmtError(f"expected pixels of (batch, 3, {size} or more, {size} or more), not {pixels.shape}")
        rows, columns = pixels.shape[2] // size, pixels.shape[3] // size
        whole = pixels[:, :, : rows * size, : columns * size]
        squares = whole.unflatten(3, (columns, size)).unflatten(2, (rows, size))
        return squares.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2), (rows, columns)

    def forward(self, squares: Tensor) -> Tensor:
        # Under autocast the matmul is in half precision; the residual stream should not be.
        return self.project(squares).to(squares.dtype)
