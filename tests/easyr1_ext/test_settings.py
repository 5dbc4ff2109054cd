"""Every reward and algorithm setting of the installed trainer takes effect or is refused.

A setting that a new release adds fails the first test, until someone has read its code and put it in a table here.
"""

from dataclasses import asdict
from fnmatch import fnmatch

import pytest
from omegaconf import OmegaConf

from hyrea_plugins.errors import HyReaError
from tests.support import grpo, trainers

pytestmark = grpo.needs_trainer
ACTOR = "actor_rollout_ref.actor" if trainers.IS_VERL else "worker.actor"


def under(section, names):
    return [f"{section}.{name}" for name in names.split()]


# The sections to classify. The actor's own settings count too, but not its sections for the optimizer and sharding.
# TAKE_EFFECT: the trainer's own code reads them, on a path that HyRea leaves in place.
# REFUSED: overrides of which the first names the setting, and words from the error. Other values may take effect.
# BEHIND_A_REFUSAL: the trainer reads them only under a setting that is refused.
# NO_PART: they decide how the loss is computed, but not what it is.
if trainers.IS_VERL:
    SECTIONS = [
        "algorithm",
        "reward",
        "reward_model",
        "custom_reward_function",
        "sandbox_fusion",
        f"{ACTOR}.policy_loss",
    ]
    TAKE_EFFECT = [
        *under("algorithm.filter_groups", "enable max_inflight_gen_batches"),
        *under("algorithm.rollout_correction", "rollout_is rollout_is_threshold rollout_is_batch_normalize"),
        *under("algorithm.rollout_correction", "rollout_rs rollout_rs_threshold"),
        *under("reward.sandbox_fusion", "max_concurrent memory_limit_mb"),
        *under(ACTOR, "clip_ratio clip_ratio_low clip_ratio_high clip_ratio_c tau_pos tau_neg entropy_coeff"),
        *under(ACTOR, "loss_agg_mode loss_scale_factor use_kl_loss kl_loss_coef kl_loss_type grad_clip"),
        *under(ACTOR, "ppo_mini_batch_size ppo_epochs shuffle data_loader_seed rollout_n"),
        *under(f"{ACTOR}.policy_loss", "clip_cov_ratio clip_cov_lb clip_cov_ub kl_cov_ratio ppo_kl_coef dro_beta"),
    ]
    REFUSED = {
        "algorithm.adv_estimator=gae": "needs a critic",
        "algorithm.adv_estimator=gdpo": "needs the reward's parts",
        "algorithm.gamma=0.9": "gamma would be ignored",
        "algorithm.lam=0.9": "lam would be ignored",
        "algorithm.norm_adv_by_std_in_grpo=false algorithm.adv_estimator=grpo_vectorized": "would ignore",
        "algorithm.use_pf_ppo=true": "use_pf_ppo would be ignored",
        "algorithm.use_kl_in_reward=true": "KL penalty in the reward would count",
        "algorithm.kl_penalty=mse": "kl_loss_type",
        "algorithm.kl_ctrl.type=adaptive": "kl_ctrl would be ignored",
        "algorithm.kl_ctrl.kl_coef=0.1": "kl_loss_coef",
        "algorithm.filter_groups.metric=f1 algorithm.filter_groups.enable=true": "no such part",
        "algorithm.filter_groups.max_num_gen_batches=9 algorithm.filter_groups.enable=true": "would ignore",
        "algorithm.rollout_correction.bypass_mode=true": "compares",
        "algorithm.rollout_correction.loss_type=reinforce": "only bypass_mode",
        f"{ACTOR}.policy_loss.loss_mode=bypass_mode": "compares",
        f"{ACTOR}.strategy=megatron": "fsdp or fsdp2",
        f"{ACTOR}.use_prefix_grouper=true": "whole rows",
        f"{ACTOR}.ulysses_sequence_parallel_size=2": "whole rows",
        "reward.custom_reward_function.path=missing.py": "There is no",
        "reward.custom_reward_function.name=score": "has no path",
        "reward.reward_manager.name=rate_limited": "naive or dapo",
        "reward.reward_manager.source=importlib": "naive or dapo",
        "reward.reward_manager.module.path=manager.py": "importlib",
        "reward.reward_model.enable=true": "A reward model",
        "reward.reward_model.enable_resource_pool=true": "A reward model",
        "reward.sandbox_fusion.url=unused": "only verl's own scorers",
        "+reward.reward_kwargs.overlong_buffer_cfg.enable=true": "name to dapo",
        "+reward.reward_kwargs.max_rpm=9": "would ignore reward.reward_kwargs.max_rpm",
        "data.reward_fn_key=task": "reward_fn_key",
        "custom_reward_function.path=reward.py": "would ignore custom_reward_function.path",
        "reward_model.reward_manager=dapo": "would ignore reward_model.reward_manager",
        "+reward_model.reward_kwargs.max_resp_len=9": "would ignore reward_model.reward_kwargs.max_resp_len",
        "sandbox_fusion.url=unused": "would ignore sandbox_fusion.url",
    }
    BEHIND_A_REFUSAL = [
        *under("algorithm", "pf_ppo.* kl_ctrl.horizon kl_ctrl.target_kl"),
        *under("reward.reward_model", "n_gpus_per_node nnodes model_path rollout.*"),
        *["reward_model.*", "custom_reward_function.*", "sandbox_fusion.*"],  # any value there is refused
    ]
    NO_PART = [
        "*._target_",
        "reward.num_workers",
        "reward.reward_manager.module.name",  # verl takes a manager's class name from `reward_manager.name`
        *under(ACTOR, "ppo_micro_batch_size ppo_micro_batch_size_per_gpu use_dynamic_bsz ppo_max_token_len_per_gpu"),
        *under(ACTOR, "use_torch_compile use_fused_kernels use_remove_padding pad_to_length freeze_vision_tower"),
        *under(ACTOR, "entropy_from_logits_with_chunking entropy_from_logits_chunk_size entropy_checkpointing"),
        *under(ACTOR, "calculate_entropy calculate_sum_pi_squared"),
    ]
else:
    SECTIONS = ["algorithm", "worker.reward"]
    KL_LOSS = "algorithm.disable_kl=false algorithm.use_kl_loss=true"
    TAKE_EFFECT = [
        *under("algorithm", "use_kl_loss kl_coef online_filtering filter_low filter_high"),
        *under(ACTOR, "clip_ratio_low clip_ratio_high clip_ratio_dual tau_positive tau_negative loss_avg_mode"),
        *under(ACTOR, "global_batch_size ppo_epochs max_grad_norm"),
    ]
    REFUSED = {
        "algorithm.adv_estimator=gae": "needs a critic",
        "algorithm.adv_estimator=remax": "greedy baseline",
        "algorithm.gamma=0.9": "gamma would be ignored",
        "algorithm.lam=0.9": "lam would be ignored",
        "algorithm.disable_kl=false": "KL penalty in the reward",
        f"algorithm.kl_type=adaptive {KL_LOSS}": "would ignore algorithm.kl_type",
        f"algorithm.kl_penalty=full {KL_LOSS}": "forced tokens",
        "algorithm.filter_key=f1 algorithm.online_filtering=true": "no such part",
        f"{ACTOR}.loss_type=GSPO": "loss_type must be",
        f"{ACTOR}.ulysses_size=2": "whole rows",
        "worker.reward.reward_function=missing.py:score": "There is no",
        "worker.reward.reward_function_kwargs.weight=1": "would be ignored",
        "worker.reward.skip_special_tokens=false": "would be ignored",
    }
    BEHIND_A_REFUSAL = under("algorithm", "kl_horizon kl_target")
    NO_PART = [
        *under("worker.reward", "num_cpus reward_function_name"),
        *under(ACTOR, "micro_batch_size_per_device_for_update micro_batch_size_per_device_for_experience strategy"),
        *under(ACTOR, "padding_free dynamic_batching use_torch_compile global_batch_size_per_device"),
        *under(ACTOR, "disable_kl use_kl_loss kl_penalty kl_coef"),  # EasyR1 copies these from `algorithm`
    ]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flatten(value, name=""):
    if not isinstance(value, dict) or not value:
        return [name]
    return [setting for key, item in value.items() for setting in flatten(item, f"{name}.{key}".lstrip("."))]


def is_classified(setting):
    refused = [overrides.lstrip("+").partition("=")[0] for overrides in REFUSED]
    if any(f"{name}.".startswith(f"{setting}.") for name in refused):
        return True
    return any(fnmatch(setting, pattern) for pattern in [*TAKE_EFFECT, *BEHIND_A_REFUSAL, *NO_PART])


def test_every_setting_is_classified():
    config = grpo.load_recipe(trainers.SHIPPED_RECIPE)
    settings = flatten(OmegaConf.to_container(config) if trainers.IS_VERL else asdict(config))
    in_scope = [name for name in settings if name.startswith(tuple(f"{section}." for section in SECTIONS))]
    in_scope += [name for name in settings if name.rpartition(".")[0] == ACTOR]
    assert [name for name in in_scope if not is_classified(name)] == []
    assert set(TAKE_EFFECT) <= set(in_scope)
    assert not is_classified("algorithm.new_setting")


@pytest.mark.parametrize(("overrides", "cause"), REFUSED.items())
def test_a_setting_that_would_not_take_effect(checkpoint, overrides, cause):
    with pytest.raises(HyReaError, match=cause):
        grpo.check_recipe(trainers.SHIPPED_RECIPE, *overrides.split(), model=checkpoint)
