import json
import shutil
from pathlib import Path

import pytest

from easyr1_ext.resume import RECORD_FILE, claim_folder
from hyrea_plugins.errors import HyReaError
from tests.support import tiny

# Written by the first release, for the model that `fixed_model` makes. Runs that began then must still resume.
RELEASED_RECORD = (
    '{"format_version": 1, "starting_model": "2f3416032c534e1b3cd58f0e0528c5a8f57dea586b788b040c4fab0d37055d28", '
    '"hyrea": {"format_version": 1, "start_id": 5, "latent_id": 6, "end_id": 7, "latents_per_span": 2}}\n'
)
GRADER = 2  # its version


@pytest.fixture
def other_model(tmp_path):
    return tiny.save(tmp_path / "other", *tiny.hyrea_model(latents_per_span=2, banned_bias=-20.0))


@pytest.fixture
def folder(checkpoint, other_model, tmp_path):
    """A run that started from `checkpoint`, and has saved step 2."""
    claim_folder(tmp_path / "run", None, other_model, "folder", GRADER)
    claim_folder(tmp_path / "run", None, checkpoint, "folder", GRADER)  # nothing was saved yet
    (tmp_path / "run" / "global_step_2").mkdir()
    return tmp_path / "run"


@pytest.fixture
def fixed_model(tmp_path):
    """A folder whose bytes depend on no library's version."""
    model = tmp_path / "fixed"
    model.mkdir()
    key = {"format_version": 1, "start_id": 5, "latent_id": 6, "end_id": 7, "latents_per_span": 2}
    (model / "config.json").write_text(json.dumps({"model_type": "qwen2", "hyrea": key}))
    (model / "model-00001-of-00002.safetensors").write_bytes(b"first")
    (model / "model-00002-of-00002.safetensors").write_bytes(b"second")
    return model


def test_a_record_from_the_first_release_is_accepted(fixed_model, tmp_path, capsys):
    run = tmp_path / "run"
    (run / "global_step_2").mkdir(parents=True)
    (run / "hyrea_run.json").write_text(RELEASED_RECORD)
    claim_folder(run, None, str(fixed_model), "folder", GRADER)
    (line,) = capsys.readouterr().out.splitlines()
    assert "started with version 1 of the built-in grader, and goes on with version 2" in line
    assert (run / "hyrea_run.json").read_text() == RELEASED_RECORD
    claim_folder(run, None, str(fixed_model), "folder", grader_version=None)  # a user's grader has not changed
    assert not capsys.readouterr().out
    (fixed_model / "model-00002-of-00002.safetensors").write_bytes(b"changed")
    with pytest.raises(HyReaError, match="did not start from"):
        claim_folder(run, None, str(fixed_model), "folder", GRADER)


def test_a_new_record_also_names_the_grader(fixed_model, tmp_path, capsys):
    run = tmp_path / "run"
    claim_folder(run, None, str(fixed_model), "folder", GRADER)
    expected = json.loads(RELEASED_RECORD) | {"format_version": 2, "grader_version": GRADER}
    assert json.loads((run / "hyrea_run.json").read_text()) == expected
    (run / "global_step_2").mkdir()
    claim_folder(run, None, str(fixed_model), "folder", GRADER)
    assert not capsys.readouterr().out


def test_the_starting_model_may_move_but_not_change(folder, checkpoint, other_model, tmp_path):
    moved = shutil.copytree(checkpoint, tmp_path / "moved")
    claim_folder(folder, None, moved, "folder", GRADER)
    config = Path(moved, "config.json")
    config.write_text(config.read_text().replace('"latents_per_span": 2', '"latents_per_span": 3'))
    for model in (other_model, moved):
        with pytest.raises(HyReaError, match="did not start from"):
            claim_folder(folder, None, model, "folder", GRADER)


def test_a_checkpoint_from_another_folder_is_checked_too(folder, checkpoint, other_model, tmp_path):
    with pytest.raises(HyReaError, match="did not start from"):
        claim_folder(tmp_path / "branch", f"{folder}/global_step_2/", other_model, "folder", GRADER)
    claim_folder(tmp_path / "branch", f"{folder}/global_step_2/", checkpoint, "folder", GRADER)
    assert (tmp_path / "branch" / RECORD_FILE).read_text() == (folder / RECORD_FILE).read_text()


@pytest.mark.parametrize(("text", "cause"), [("", "no readable"), (json.dumps({"format_version": 3}), "newer")])
def test_a_record_that_cannot_be_read_stops_the_run(folder, checkpoint, text, cause):
    (folder / RECORD_FILE).write_text(text)
    with pytest.raises(HyReaError, match=cause):
        claim_folder(folder, None, checkpoint, "folder", GRADER)
    assert (folder / RECORD_FILE).read_text() == text
