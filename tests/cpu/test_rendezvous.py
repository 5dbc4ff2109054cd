"""The CPU mode's own rendezvous must not get in the way of a launcher's."""

import os
import socket
import subprocess
import sys
from datetime import timedelta

import torch.distributed as dist

RANK_CODE = """
import datetime, torch, torch.distributed as dist
dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=90))
total = torch.ones(())
dist.all_reduce(total)
print(total.item())
dist.destroy_process_group()
"""


def test_the_ranks_of_two_launchers_meet():
    """The store stands in for torchrun's, which would listen on every address."""
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    store = dist.TCPStore(host, port, is_master=True, timeout=timedelta(seconds=90), master_listen_fd=listener.detach())
    environment = {
        **os.environ,
        "HYREA_DEVICE": "cpu",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "WORLD_SIZE": "2",
        "MASTER_ADDR": host,
        "MASTER_PORT": str(store.port),
    }
    command = ["timeout", "120", sys.executable, "-c", RANK_CODE]  # `timeout` also gives each rank a parent of its own
    ranks = [
        subprocess.Popen(command, env={**environment, "RANK": rank}, stdout=subprocess.PIPE) for rank in ("0", "1")
    ]
    outputs = [rank.communicate()[0] for rank in ranks]
    assert [output.split()[-1:] for output in outputs] == [[b"2.0"], [b"2.0"]]
