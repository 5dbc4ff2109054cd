import numpy as np
import pytest
import torch
from datasets import Dataset

from hyrea_plugins.cold_start import entropy, entropy_cache
from tests.support import tiny

pytestmark = pytest.mark.usefixtures("scored")

CPU = torch.device("cpu")
ROWS = {
    "input_ids": [tiny.text_ids(length, length) for length in (12, 30, 9, 21)],
    "steps": [[(3, 7), (7, 11)], [(5, 9), (14, 30)], [], [(1, 20)]],
}


def score(get_model):
    return entropy_cache.score_blocks(entropy_cache.Blocks(Dataset.from_dict(ROWS)), "tiny", get_model, CPU)


def test_a_step_scores_the_mean_entropy_of_its_predictions(monkeypatch):
    model, _ = tiny.plain_model()
    monkeypatch.setattr(entropy_cache, "BLOCK_ROWS", 3)
    monkeypatch.setattr(entropy, "LOGITS_PER_CHUNK", 5 * model.config.vocab_size)
    heights = []
    hook = model.lm_head.register_forward_hook(lambda module, inputs, logits: heights.append(len(logits)))
    entropies = score(lambda: model)
    hook.remove()
    assert max(heights) == 5
    for row, (ids, steps) in enumerate(zip(*ROWS.values(), strict=True)):
        by_token = torch.distributions.Categorical(logits=model(torch.tensor([ids])).logits[0]).entropy()
        expected = [by_token[start - 1 : end - 1].mean().item() for start, end in steps]
        assert entropies.of_row(row) == pytest.approx(expected, rel=1e-5)


def test_scoring_goes_on_where_it_was_stopped(monkeypatch, scored):
    monkeypatch.setattr(entropy_cache, "BLOCK_ROWS", 3)
    model, _ = tiny.plain_model()
    with pytest.raises(IndexError):
        score([model].pop)
    resumed = score(lambda: model)
    assert scored == [3, 1]
    assert np.allclose(resumed.scores, entropy.step_entropies(model, *ROWS.values(), CPU))


def test_a_cache_of_format_1_is_read(tmp_path, scored):
    """The block's name and the data's fingerprint are those that the first release gave."""
    folder = tmp_path / "cache" / "entropy" / "v1" / "model"
    folder.mkdir(parents=True)
    np.save(folder / "acf4a2edc2c8b1a1c2a629af3251858f396da507aaafcd0c44513c4f06b7d08a", np.float32([0.5, 2, 1]))
    rows = {"input_ids": [[5, 6, 7, 8], [9, 10, 11]], "steps": [[(1, 2), (2, 4)], [(1, 3)]]}
    blocks = entropy_cache.Blocks(Dataset.from_dict(rows))
    entropies = entropy_cache.score_blocks(blocks, "model", lambda: None, CPU)
    assert [entropies.of_row(0), entropies.of_row(1)] == [[0.5, 2], [1]]
    assert scored == []
    assert blocks.fingerprint == "bd58fc28891f39796f84a80f42b8281e284bdc785f4a9e4f520b8cc370b78206"
