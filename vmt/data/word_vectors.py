"""Starting token embeddings from a file in GloVe's format: a word and its numbers on each line."""

from pathlib import Path

import torch
from torch import Tensor

from vmt.base.console import log
from vmt.base.errors import VmtError, require
from vmt.data.io.text import UTF8, iter_lines
from vmt.data.text import Tokenizer


@torch.no_grad()
def start_from_vectors(embeddings: Tensor, tokenizer: Tokenizer, path: Path, encoding: str = UTF8) -> None:
    """Overwrite the rows of the tokens that begin a word in the file, keeping the table's spread.

    Wider vectors are cut to their principal components; narrower ones fill the first channels.
    """
    pieces = {row: tokenizer.decode([row]) for row in range(tokenizer.size)}
    words = {row: piece[1:] for row, piece in pieces.items() if piece.startswith(" ")}
    vectors = _read(path, encoding, {form for word in words.values() for form in (word, word.lower())})
    found = {row: vectors[form] for row, word in words.items() for form in (word.lower(), word) if form in vectors}
    require(len(found) > 1, f"{path} has none of the vocabulary's words")
    table = torch.tensor(list(found.values()))
    table -= table.mean(0)
    if table.shape[1] > embeddings.shape[1]:
        table = table @ torch.linalg.svd(table, full_matrices=False).Vh[: embeddings.shape[1]].T
    embeddings[list(found), : table.shape[1]] = table * embeddings.std() / table.std().clamp(min=1e-9)
    log.info(f"{len(found):,} of {tokenizer.size:,} embeddings start from {path}")


def _read(path: Path, encoding: str, wanted: set[str]) -> dict[str, list[float]]:
    vectors, width = {}, 0
    for number, line in enumerate(iter_lines(path, encoding), 1):
        cells = line.split()
        if not width and len(cells) > 2:  # word2vec's files begin with a line of two counts
            width = len(cells) - 1
        if width and cells and cells[0] in wanted and len(cells) <= width + 1:  # more means a phrase
            try:
                vectors[cells[0]] = [float(cells[1 + channel]) for channel in range(width)]
            except (ValueError, IndexError):
                raise VmtError(f"{path}, line {number}: expected a word and {width} numbers") from None
    return vectors
