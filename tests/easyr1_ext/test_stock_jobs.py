"""Each wrapper serves a stock job alone, as it must when the others were skipped.

So no config here has been through another wrapper. Where the stock code needs Ray or vLLM, a mock stands in for it.
"""

import asyncio
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from easyr1_ext import cluster
from easyr1_ext.job import find_job
from hyrea_plugins.patches import easyr1 as easyr1_table
from hyrea_plugins.patches import verl as verl_table
from hyrea_plugins.patches.row import Patch
from tests.support import grpo, tiny, trainers

pytestmark = grpo.needs_trainer


@pytest.fixture
def config(plain_checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = trainers.stock_recipe(tmp_path, grpo.PROBLEMS)
    return grpo.load_recipe(recipe, model=plain_checkpoint, problems="stock.parquet", batch=4)


def covers(symbol):
    """Marks a test as that of this symbol's wrapper."""

    def mark(test):
        test.symbol = symbol
        return test

    return mark


def test_every_wrapper_is_covered():
    patched = {row.symbol for row in easyr1_table.ROWS + verl_table.ROWS if isinstance(row, Patch)}
    assert patched == {test.symbol for test in globals().values() if "symbol" in getattr(test, "__dict__", {})}


def assert_passes_through(wrapper, *args, returns=None):
    """The original gets these arguments, and one that a later release might add, and its result comes back."""
    original = mock.Mock(return_value=returns)
    assert wrapper(original)(*args, new_argument=1) == returns
    original.assert_called_once_with(*args, new_argument=1)


def assert_method_passes_through(instance, name, *args, returns=None):
    """The same for a method of our subclass, which stands in the place of the framework's class."""
    with mock.patch.object(type(instance).__base__, name, return_value=returns) as original:
        assert getattr(instance, name)(*args, new_argument=1) == returns
    original.assert_called_once_with(*args, new_argument=1)


@covers("ray.init")
def test_ray_starts_with_no_check_of_its_nodes():
    with mock.patch.object(cluster, "_check_nodes") as check_nodes:
        assert_passes_through(cluster.ray_init, returns="result")
    check_nodes.assert_not_called()


@tiny.needs_verl
@covers("validate_config")
def test_verls_config_is_left_alone(config):
    from easyr1_ext.upstream.config import validate_config

    before = str(config)
    assert_passes_through(validate_config, config)
    assert str(config) == before
    assert find_job(config) is None


@tiny.needs_verl
@covers("PPOTrainer._init_dataloader")
def test_verls_data_is_left_alone(config):
    from easyr1_ext.upstream.trainer import init_dataloader

    assert_passes_through(init_dataloader, SimpleNamespace(config=config))
    assert config.data.train_files == "stock.parquet"


@tiny.needs_verl
@covers("PPOTrainer._compute_old_log_prob")
def test_verls_batch_is_not_audited(config):
    from easyr1_ext.upstream.trainer import compute_old_log_prob

    metrics = {}
    assert_passes_through(compute_old_log_prob, SimpleNamespace(config=config), "batch", metrics, returns="result")
    assert not metrics


@tiny.needs_verl
@covers("AgentLoopWorker._compute_score")
def test_verls_score_is_left_alone(config):
    from easyr1_ext.upstream.recipe_reward import compute_score

    original = mock.AsyncMock()
    worker = SimpleNamespace(config=config)
    asyncio.run(compute_score(original)(worker, ["output"], kwargs={"row": 1}, new_argument=1))
    original.assert_awaited_once_with(worker, ["output"], {"row": 1}, new_argument=1)


@tiny.needs_verl
@covers("get_init_weight_context_manager")
def test_a_stock_model_needs_the_loading_wrapper_on_verls_other_ranks(plain_checkpoint):
    from verl.utils.fsdp_utils import get_init_weight_context_manager

    def load(get_context, rank):
        mesh = SimpleNamespace(get_coordinate=lambda: [rank])
        make_context = get_context(use_meta_tensor=True, mesh=mesh)
        with make_context():
            return AutoModelForCausalLM.from_pretrained(plain_checkpoint)

    unpatched = get_init_weight_context_manager.__wrapped__
    with pytest.raises(TypeError, match="_is_hf_initialized"):  # once this passes, the patch can go
        load(unpatched, rank=1)
    assert load(get_init_weight_context_manager, rank=1).lm_head.weight.is_meta
    weights = load(get_init_weight_context_manager, rank=0).state_dict()
    torch.testing.assert_close(weights, load(unpatched, rank=0).state_dict(), rtol=0, atol=0)


@grpo.needs_easyr1
@covers("PPOConfig")
def test_easyr1s_config_is_left_alone(config):
    config.deep_post_init()
    assert config.worker.rollout.response_length == config.data.max_response_length  # EasyR1's `post_init` has run
    assert config.data.train_files == "stock.parquet"
    assert find_job(config) is None


@grpo.needs_easyr1
@covers("OmegaConf.merge")
def test_omegaconf_merges_and_fails_as_before(config):
    from omegaconf import OmegaConf
    from omegaconf.errors import ConfigKeyError

    from easyr1_ext.easyr1.merging import merge

    assert_passes_through(merge, "defaults", "recipe", returns="result")
    with pytest.raises(ConfigKeyError, match="misspelt"):
        OmegaConf.merge(OmegaConf.structured(config.algorithm), {"misspelt": 1})


@grpo.needs_easyr1
@covers("create_dataloader")
def test_easyr1s_data_is_left_alone(config):
    from easyr1_ext.easyr1.data import create_dataloader

    assert_passes_through(create_dataloader, config.data, "tokenizer", "processor", returns="result")


@grpo.needs_easyr1
@covers("vLLMRollout")
def test_easyr1s_rollout_records_nothing(config):
    from verl.workers.rollout import vLLMRollout

    rollout = object.__new__(vLLMRollout)
    assert_method_passes_through(rollout, "__init__", "model", config.worker.rollout, "tokenizer")
    assert_method_passes_through(rollout, "generate_sequences", "prompts", returns="result")


@grpo.needs_easyr1
@covers("DataParallelPPOActor")
@pytest.mark.parametrize("attribute", ["actor_module", "renamed_module"])
def test_easyr1s_actor_replays_nothing(plain_checkpoint, attribute):
    from verl.workers.actor.dp_actor import DataParallelPPOActor

    actor = object.__new__(DataParallelPPOActor)
    setattr(actor, attribute, AutoModelForCausalLM.from_pretrained(plain_checkpoint))
    assert_method_passes_through(actor, "_forward_micro_batch", {}, 1.0, returns="result")
    assert_method_passes_through(actor, "update_policy", "data", returns="result")


@grpo.needs_easyr1
@covers("AutoRewardManager")
def test_easyr1s_reward_is_the_recipes(config, plain_checkpoint):
    from verl.protocol import DataProto
    from verl.workers.reward import AutoRewardManager

    config.worker.reward.post_init()
    tokenizer = AutoTokenizer.from_pretrained(plain_checkpoint)
    responses = torch.tensor([tokenizer.encode("odd")])
    tensors = {"responses": responses, "response_mask": torch.ones_like(responses)}
    data = DataProto.from_dict(tensors, non_tensors={"ground_truth": ["1"]})
    _, parts = AutoRewardManager(config.worker.reward, tokenizer).compute_reward(data)
    assert parts == {"overall": [1]}


@grpo.needs_easyr1
@covers("RayPPOTrainer")
def test_easyr1s_updates_are_not_audited(config):
    from verl.trainer.ray_trainer import RayPPOTrainer

    trainer = object.__new__(RayPPOTrainer)
    trainer.config = config
    trainer.actor_rollout_ref_wg = SimpleNamespace(update_actor="stock")
    assert_method_passes_through(trainer, "init_workers")
    assert trainer.actor_rollout_ref_wg.update_actor == "stock"
