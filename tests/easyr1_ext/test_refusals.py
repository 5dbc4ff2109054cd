"""What stops a GRPO run before its workers start. `test_settings.py` has the reward and algorithm settings."""

import inspect
import json
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
from omegaconf import OmegaConf

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.utils.recipes import RECIPES
from tests.support import grpo, trainers

pytestmark = grpo.needs_trainer
ROLLOUT = "actor_rollout_ref.rollout"
# Each override, with words from the error that it must cause.
UNDER_BOTH = {
    "hyrea.accuracy_weight=0.05": "must be above hyrea.format_weight",
}
UNDER_EASYR1 = {
    "worker.actor.ulysses_size=2": "whole rows",
    "data.format_prompt=missing.jinja": "There is no data.format_prompt",
    "data.override_chat_template=missing.jinja": "There is no data.override_chat_template",
    "hyrea.full_score=2": "hyrea.full_score would be ignored",
    "hyrea.thinking_tags=[a]": "opening and a different closing tag",
    "data.image_dir=.": "must be text",
    "worker.rollout.ignore_eos=true": "ignore_eos",
    "worker.rollout.temperature=0": "temperature",
    "worker.actor.model.tokenizer_path=other": "own tokenizer",
    "trainer.load_checkpoint_path=missing/global_step_1": "There is no",
    "hyrea.grader=missing.py:check": "Cannot load hyrea.grader",
}
UNDER_VERL = {
    "trainer.v1.trainer_mode=colocate_async": "synchronous",
    "critic.enable=true": "critic",
    "actor_rollout_ref.actor.ulysses_sequence_parallel_size=2": "whole rows",
    "actor_rollout_ref.model.external_lib=null": "external_lib",
    "actor_rollout_ref.model.mtp.enable=true": "speculative",
    "skip.rollout_tq.enable=true": "Saved rollouts",
    "+hyrea.full_score=2": "hyrea.full_score would be ignored",
    "+hyrea.thinking_tags=[a]": "opening and a different closing tag",
    f"{ROLLOUT}.name=sglang": "must be vllm",
    f"{ROLLOUT}.logprobs_mode=raw_logprobs": "compares",
    f"{ROLLOUT}.multi_turn.enable=true": "one turn",
    f"{ROLLOUT}.pipeline_model_parallel_size=2": "pipeline",
    "+hyrea.grader=missing.py:check": "Cannot load hyrea.grader",
}


REFUSED = UNDER_BOTH | (UNDER_VERL if trainers.IS_VERL else UNDER_EASYR1)
SHIPPED_RECIPES = [path for path in sorted(RECIPES.glob("*_grpo*.yaml")) if ("verl" in path.stem) == trainers.IS_VERL]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("recipe", SHIPPED_RECIPES, ids=lambda path: path.name)
def test_each_shipped_recipe_is_accepted(recipe, checkpoint, tmp_path):
    (tmp_path / "a.csv").touch()
    data = grpo.check_recipe(recipe, model=checkpoint, problems="a.csv").data
    assert data.train_files == data.val_files == str(tmp_path / "a.csv")  # a worker may be anywhere
    assert json.loads((tmp_path / trainers.FOLDER / "hyrea_run.json").read_text())["format_version"] == 2


@pytest.mark.parametrize("recipe", SHIPPED_RECIPES, ids=lambda path: path.name)
def test_each_shipped_recipe_starts_from_a_shipped_cold_start(recipe):
    config = grpo.load_recipe(recipe)
    model = config.actor_rollout_ref.model.path if trainers.IS_VERL else config.worker.actor.model.model_path
    assert model in [OmegaConf.load(path).get("output_dir") for path in RECIPES.glob("*.yaml")]


def check_for_its_gpus(config):
    """Runs the trainer's own checks of the batch sizes, without the changes that the CPU mode makes to a recipe."""
    gpus = config.trainer.nnodes * config.trainer.n_gpus_per_node
    if trainers.IS_VERL:
        from verl.utils.config import validate_config

        inspect.unwrap(validate_config)(config, use_reference_policy=False, use_critic=False)
        return
    from verl.trainer.ray_trainer import RayPPOTrainer
    from verl.workers import fsdp_workers

    RayPPOTrainer(config, None, None, [None], [None], role_worker_mapping={}, resource_pool_manager=None)
    worker = SimpleNamespace(config=config.worker, print_rank0=print)
    with (
        mock.patch.object(fsdp_workers.dist, "get_world_size", return_value=gpus),
        mock.patch.object(fsdp_workers, "init_device_mesh"),
    ):
        fsdp_workers.FSDPWorker._init_dist_mesh(worker, config.worker.actor, "actor")


@pytest.mark.parametrize("recipe", SHIPPED_RECIPES, ids=lambda path: path.name)
def test_each_shipped_recipe_suits_the_gpus_that_it_names(recipe):
    config = grpo.load_recipe(recipe)
    check_for_its_gpus(config)
    if trainers.IS_VERL:
        token_limit = config.actor_rollout_ref.actor.ppo_max_token_len_per_gpu
    else:
        token_limit = config.worker.rollout.max_num_batched_tokens
    assert token_limit >= config.data.max_prompt_length + config.data.max_response_length


def test_that_check_fails_for_a_batch_that_does_not_divide():
    config = grpo.load_recipe(
        trainers.SHIPPED_RECIPE, "trainer.n_gpus_per_node=7", dynamic_batching=False, micro_batch=4
    )
    with pytest.raises((ValueError, AssertionError), match="divisible"):
        check_for_its_gpus(config)


@pytest.mark.parametrize(("override", "cause"), REFUSED.items())
def test_an_option_that_cannot_work(checkpoint, override, cause):
    with pytest.raises(HyReaError, match=cause):
        grpo.check_recipe(trainers.SHIPPED_RECIPE, override, model=checkpoint)


def test_all_conflicts_are_reported_at_once(checkpoint):
    with pytest.raises(HyReaError, match=r"\n- algorithm.adv_estimator .*\n- The rollout's temperature"):
        grpo.check_recipe(trainers.SHIPPED_RECIPE, "algorithm.adv_estimator=gae", model=checkpoint, temperature=0)


def test_a_model_with_no_key_is_refused_before_ray_starts(plain_checkpoint, tmp_path):
    output = grpo.train(tmp_path, plain_checkpoint, status=1)
    assert "GRPO starts from a cold start's output" in output
    assert "Started a local Ray" not in output


def test_a_worker_that_lacks_the_package_is_named(checkpoint, tmp_path):
    """With -S, Python skips .pth files, and so finds the libraries but not this package."""
    libraries = ":".join(path for path in sys.path if path.endswith("site-packages"))
    python = f"env PYTHONPATH={libraries} {sys.executable} -S"
    if trainers.IS_VERL:
        override = f"ray_kwargs.ray_init.runtime_env.py_executable='{python}'"
        output = grpo.train(tmp_path, checkpoint, override, status=1)
    else:
        ray_job = json.dumps({"runtime_env": {"py_executable": python}})  # as `ray job submit` passes it
        output = grpo.train(tmp_path, checkpoint, status=1, environment={"RAY_JOB_CONFIG_JSON_ENV_VAR": ray_job})
    assert "Every Ray worker needs hyrea-plugins" in output
    assert "has none" in output
