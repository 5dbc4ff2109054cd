"""What stops a GRPO run before its workers start."""

import json
import sys

import pytest

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.utils.recipes import RECIPES
from tests.support import grpo, trainers

pytestmark = grpo.needs_trainer
_ROLLOUT = "actor_rollout_ref.rollout"
SHARED = {
    "algorithm.adv_estimator=gae": "adv_estimator must be",
    "algorithm.adv_estimator=remax": "adv_estimator must be",
    "hyrea.accuracy_weight=0.05": "wrong answer could score",
}
UNDER_EASYR1 = {
    "algorithm.disable_kl=false": "KL penalty in the reward",
    "worker.actor.ulysses_size=2": "whole rows",
    "worker.reward.reward_function=reward.py:score": "hyrea.grader",
    "data.format_prompt=prompt.jinja": "other words",
    "data.image_dir=.": "must be text",
    "worker.rollout.ignore_eos=true": "ignore_eos",
    "worker.rollout.temperature=0": "temperature",
    "worker.actor.model.tokenizer_path=other": "own tokenizer",
    "trainer.load_checkpoint_path=missing/global_step_1": "There is no",
    "hyrea.grader=missing.py:check": "Cannot load hyrea.grader",
}
UNDER_VERL = {
    "algorithm.use_kl_in_reward=true": "KL penalty in the reward",
    "algorithm.rollout_correction.bypass_mode=true": "compares",
    "trainer.v1.trainer_mode=colocate_async": "synchronous",
    "critic.enable=true": "critic",
    "actor_rollout_ref.actor.ulysses_sequence_parallel_size=2": "whole rows",
    "actor_rollout_ref.model.external_lib=null": "external_lib",
    "actor_rollout_ref.model.mtp.enable=true": "speculative",
    "reward.custom_reward_function.path=reward.py": "hyrea.grader",
    "skip.rollout_tq.enable=true": "Saved rollouts",
    "+data.apply_chat_template_kwargs.enable_thinking=true": "other words",
    f"{_ROLLOUT}.name=sglang": "must be vllm",
    f"{_ROLLOUT}.logprobs_mode=raw_logprobs": "compares",
    f"{_ROLLOUT}.multi_turn.enable=true": "one turn",
    f"{_ROLLOUT}.pipeline_model_parallel_size=2": "pipeline",
    "+hyrea.grader=missing.py:check": "Cannot load hyrea.grader",
}


@pytest.fixture
def read(checkpoint, tmp_path, monkeypatch):
    """Reads a recipe as the trainer's command does."""
    from omegaconf import OmegaConf

    from easyr1_ext import cluster

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cluster, "_is_wanted", False)

    def read(recipe, *overrides, model=checkpoint):
        words = [word for word in trainers.command(model=model)[4:] if "=" in word] + list(overrides)
        if not grpo.IS_VERL:
            from verl.trainer.config import PPOConfig

            parts = OmegaConf.structured(PPOConfig()), OmegaConf.load(recipe), OmegaConf.from_dotlist(words)
            config = OmegaConf.to_object(OmegaConf.merge(*parts))
            config.deep_post_init()
            return config
        from hydra import compose, initialize_config_dir
        from verl.utils.config import validate_config

        with initialize_config_dir(str(recipe.parent), version_base=None):
            config = compose(recipe.stem, ["hydra.searchpath=[pkg://verl.trainer.config]", *words])
        validate_config(config, use_reference_policy=False, use_critic=False)
        return config

    return read


OWN_RECIPES = [path for path in sorted(RECIPES.glob("*_grpo*.yaml")) if ("verl" in path.stem) == grpo.IS_VERL]


@pytest.mark.parametrize("recipe", OWN_RECIPES, ids=lambda path: path.name)
def test_each_shipped_recipe_is_accepted(read, recipe, tmp_path):
    (tmp_path / "a.csv").touch()
    data = read(recipe, "data.train_files=a.csv").data
    assert data.train_files == data.val_files == str(tmp_path / "a.csv")  # a worker may be anywhere
    assert json.loads((tmp_path / "saved" / "hyrea_run.json").read_text())["format_version"] == 1


@pytest.mark.parametrize(("override", "cause"), (SHARED | (UNDER_VERL if grpo.IS_VERL else UNDER_EASYR1)).items())
def test_an_option_that_cannot_work(read, override, cause):
    with pytest.raises(HyReaError, match=cause):
        read(OWN_RECIPES[0], override)


def test_a_model_with_no_key_is_refused_before_ray_starts(plain_checkpoint, tmp_path):
    output = grpo.train(tmp_path, plain_checkpoint, status=1)
    assert "GRPO starts from a cold start's output" in output
    assert "Started a local Ray" not in output


def test_a_worker_that_lacks_the_package_is_named(checkpoint, tmp_path):
    """With -S, Python skips .pth files, and so finds the libraries but not this package."""
    libraries = ":".join(path for path in sys.path if path.endswith("site-packages"))
    python = f"env PYTHONPATH={libraries} {sys.executable} -S"
    job = {"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps({"runtime_env": {"py_executable": python}})}  # `ray job submit`
    overrides = [f"ray_kwargs.ray_init.runtime_env.py_executable='{python}'"] * grpo.IS_VERL
    output = grpo.train(tmp_path, checkpoint, *overrides, status=1, environment={} if grpo.IS_VERL else job)
    assert "Every Ray worker needs hyrea-plugins" in output
    assert "has none" in output
