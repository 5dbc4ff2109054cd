import json
import shutil
from pathlib import Path

import pytest

from easyr1_ext.resume import RECORD, claim_folder
from hyrea_plugins.errors import HyReaError
from tests.support import tiny


@pytest.fixture
def other(tmp_path):
    return tiny.save(tmp_path / "other", *tiny.hyrea_model(latents_per_span=2, banned_bias=-20.0))


@pytest.fixture
def folder(checkpoint, other, tmp_path):
    claim_folder(tmp_path / "run", None, other, "folder")
    claim_folder(tmp_path / "run", None, checkpoint, "folder")  # nothing was saved yet
    (tmp_path / "run" / "global_step_2").mkdir()
    return tmp_path / "run"


def test_the_starting_model_may_move_but_not_change(folder, checkpoint, other, tmp_path):
    moved = shutil.copytree(checkpoint, tmp_path / "moved")
    claim_folder(folder, None, moved, "folder")
    config = Path(moved, "config.json")
    config.write_text(config.read_text().replace('"latents_per_span": 2', '"latents_per_span": 3'))
    for model in (other, moved):
        with pytest.raises(HyReaError, match="did not start from"):
            claim_folder(folder, None, model, "folder")


def test_a_checkpoint_from_another_folder_is_checked_too(folder, checkpoint, other, tmp_path):
    with pytest.raises(HyReaError, match="did not start from"):
        claim_folder(tmp_path / "branch", f"{folder}/global_step_2/", other, "folder")
    claim_folder(tmp_path / "branch", f"{folder}/global_step_2/", checkpoint, "folder")
    assert (tmp_path / "branch" / RECORD).read_text() == (folder / RECORD).read_text()


@pytest.mark.parametrize(("text", "cause"), [("", "no readable"), (json.dumps({"format_version": 2}), "newer")])
def test_a_record_that_cannot_be_read_stops_the_run(folder, checkpoint, text, cause):
    (folder / RECORD).write_text(text)
    with pytest.raises(HyReaError, match=cause):
        claim_folder(folder, None, checkpoint, "folder")
    assert (folder / RECORD).read_text() == text
