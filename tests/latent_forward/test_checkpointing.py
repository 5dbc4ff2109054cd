"""Gradient checkpointing that spares some layers. It runs on a GPU if there is one."""

import pytest
import torch

from hyrea_plugins.cold_start.targets import collate
from hyrea_plugins.latent_forward import checkpointing
from hyrea_plugins.latent_forward.rounds import Rounds
from hyrea_plugins.utils.devices import total_bytes
from tests.support.gradients import FORWARDS, gradient_of, loss_value, make_examples, make_model, relative_error
from tests.support.meter import Meter

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize("forward", FORWARDS)
def test_more_free_memory_keeps_more_activations_and_the_same_gradient(monkeypatch, forward):
    model, spec = make_model(intermediate_size=256, num_hidden_layers=8)
    model.to(DEVICE).gradient_checkpointing_enable()
    batch = {name: tensor.to(DEVICE) for name, tensor in collate(make_examples(spec) * 4).items()}
    monkeypatch.setattr(checkpointing, "DEVICE_TYPES", (DEVICE.type,))

    def step(spare_bytes):
        monkeypatch.setattr(checkpointing, "free_bytes", lambda device: total_bytes(device) // 10 + spare_bytes)
        with Meter() as meter:
            gradient = gradient_of(model, loss_value(model, batch, forward))
        return meter.peak, gradient

    lowest_peak, expected = step(0)
    highest_peak, all_kept = step(1 << 40)
    middle_peak, some_kept = step(highest_peak)
    assert lowest_peak <= middle_peak <= highest_peak
    if forward is Rounds:  # with two passes, the stock pass can set the peak
        assert lowest_peak < middle_peak < highest_peak
    assert middle_peak - lowest_peak < highest_peak / 2
    assert relative_error(all_kept, expected) < 1e-5
    assert relative_error(some_kept, expected) < 1e-5
