"""Checkpointing that spares some layers. It runs on a GPU if there is one."""

import pytest
import torch

from hyrea_plugins.cold_start.targets import collate
from hyrea_plugins.latent_forward import checkpointing as activations
from hyrea_plugins.utils.devices import total_bytes
from tests.latent_forward import test_forward as cold_start
from tests.support.meter import Meter

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize("passes", [1, 2])
def test_more_free_memory_keeps_more_activations_and_the_same_gradient(monkeypatch, passes):
    model, spec = cold_start.build(intermediate_size=256, num_hidden_layers=8)
    model.to(DEVICE).gradient_checkpointing_enable()
    batch = {name: each.to(DEVICE) for name, each in collate(cold_start.make_examples(spec) * 4).items()}
    monkeypatch.setattr(activations, "DEVICES", (DEVICE.type,))

    def step(free):
        monkeypatch.setattr(activations, "free_bytes", lambda device: total_bytes(device) // 10 + free)
        with Meter() as meter:
            gradients = cold_start.gradients(model, cold_start.value(model, batch, passes))
        return meter.peak, gradients

    (least, expected), (most, gradients) = step(0), step(1 << 40)
    some, mixed = step(most)
    assert least <= some <= most
    assert passes == 2 or least < some < most  # with two, the stock pass can set the peak
    assert some - least < most / 2
    assert cold_start.error(gradients, expected) < 1e-5
    assert cold_start.error(mixed, expected) < 1e-5
