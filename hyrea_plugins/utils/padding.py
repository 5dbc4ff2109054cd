"""Turns rows of token ids into a padded batch."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch


def pad_rows(rows: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the right-padded ids and their attention mask, both [rows, longest length]."""
    lengths = np.array([len(row) for row in rows])
    is_token = np.arange(lengths.max()) < lengths[:, None]
    input_ids = np.zeros(is_token.shape, dtype=np.int64)
    input_ids[is_token] = np.fromiter(chain.from_iterable(rows), np.int64)
    return torch.from_numpy(input_ids), torch.from_numpy(is_token).long()
