"""Lets the ranks exchange objects while they score entropy, which can take far longer than the job's timeout."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch.distributed as dist

_TIMEOUT = timedelta(days=20)  # near the most that 32 bits of milliseconds hold

Item = TypeVar("Item")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    world_size: int = 1
    group: dist.ProcessGroup | None = None  # None in a single process

    def all_gather(self, item: Item) -> list[Item]:
        """Every rank's item, in the order of the ranks."""
        items = [item] * self.world_size
        if self.group is not None:
            dist.all_gather_object(items, item, group=self.group)
        return items


@contextmanager
def patient_ranks() -> Iterator[Ranks]:
    """All ranks, in a process group of their own to which the job's timeout does not apply."""
    if not dist.is_initialized() or dist.get_world_size() == 1:
        yield Ranks()
        return
    ranks = Ranks(dist.get_rank(), dist.get_world_size(), dist.new_group(timeout=_TIMEOUT))
    yield ranks
    ranks.all_gather(None)  # so that no rank goes on to wait, with the job's timeout, for one that is still writing
    dist.destroy_process_group(ranks.group)
