"""The CPU mode's own rendezvous must not get in the way of a launcher's."""

import os
import socket
import subprocess
import sys
from datetime import timedelta

import torch.distributed as dist

RANK = """
import datetime, torch, torch.distributed as dist
dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=90))
dist.all_reduce(total := torch.ones(()))
print(total.item())
dist.destroy_process_group()
"""


def test_the_ranks_of_two_launchers_meet():
    """The store stands in for torchrun's, which would listen on every address."""
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    store = dist.TCPStore(host, port, is_master=True, timeout=timedelta(seconds=90), master_listen_fd=listener.detach())
    shared = {**os.environ, "HYREA_DEVICE": "cpu", "TORCHELASTIC_USE_AGENT_STORE": "True", "WORLD_SIZE": "2"}
    shared.update(MASTER_ADDR=host, MASTER_PORT=str(store.port))
    command = ["timeout", "120", sys.executable, "-c", RANK]  # which also gives each rank a parent of its own
    ranks = [subprocess.Popen(command, env={**shared, "RANK": rank}, stdout=subprocess.PIPE) for rank in "01"]
    assert [rank.communicate()[0].split()[-1:] for rank in ranks] == [[b"2.0"]] * 2
