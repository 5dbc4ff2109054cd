"""The patch tables of EasyR1 and verl: they are complete, and a symbol that has moved stops HyRea's jobs alone."""

import inspect
import pkgutil
import re
import shutil
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

from easyr1_ext.job import find_job
from easyr1_ext.upstream import table_check
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.patches import easyr1 as easyr1_table
from hyrea_plugins.patches import verl as verl_table
from hyrea_plugins.patches.row import Override, Patch
from tests.support import grpo, tiny, trainers

pytestmark = grpo.needs_trainer
ROWS = verl_table.ROWS if trainers.IS_VERL else easyr1_table.ROWS
INTEGRATION = "easyr1_ext.upstream" if trainers.IS_VERL else "easyr1_ext.easyr1"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def owner_and_attribute(row):
    """The class or module that holds the row's symbol, and the symbol's own name."""
    class_name, _, attribute = row.symbol.rpartition(".")
    return pkgutil.resolve_name(f"{row.module}:{class_name}"), attribute


def is_ours(cls):
    """Goes by where the methods were written, since our subclasses take the name and module of EasyR1's classes."""
    methods = [inspect.unwrap(member) for member in vars(cls).values() if inspect.isfunction(member)]
    return any("easyr1_ext" in Path(method.__code__.co_filename).parts for method in methods)


def framework_classes(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("verl.") and not is_ours(base)]


def rename(row, monkeypatch):
    """Renames the row's symbol in the framework's loaded classes, and in the code of their methods."""
    owner, old_name = owner_and_attribute(row)
    new_name = f"{old_name}_renamed"
    if row.module == verl_table.SERVER_MODULE:  # the driver reads this one's source
        source = re.sub(rf"\b{old_name}\b", new_name, table_check.read_server_source())
        monkeypatch.setattr(table_check, "read_server_source", lambda: source)
    holders = framework_classes(owner) if inspect.isclass(owner) else [owner]
    for holder in holders:
        if old_name in vars(holder):
            monkeypatch.setattr(holder, new_name, vars(holder)[old_name], raising=False)
            monkeypatch.delattr(holder, old_name)
        for member in filter(inspect.isfunction, vars(holder).values()):
            function = inspect.unwrap(member)
            if old_name in function.__code__.co_names:
                names = tuple(new_name if name == old_name else name for name in function.__code__.co_names)
                monkeypatch.setattr(function, "__code__", function.__code__.replace(co_names=names))


@pytest.mark.parametrize("row", [row for row in ROWS if not isinstance(row, Patch)], ids=lambda row: row.symbol)
def test_a_renamed_symbol_stops_only_a_hyrea_recipe(row, checkpoint, plain_checkpoint, tmp_path, monkeypatch):
    stock_recipe = trainers.stock_recipe(tmp_path, grpo.PROBLEMS)
    rename(row, monkeypatch)
    with pytest.raises(HyReaError, match=re.escape(f"HyRea needs {row.target},")):
        grpo.check_recipe(trainers.SHIPPED_RECIPE, model=checkpoint)
    assert find_job(grpo.check_recipe(stock_recipe, model=plain_checkpoint)) is None


@tiny.needs_verl
def test_verls_driver_does_not_import_the_server(checkpoint, monkeypatch):
    """On a GPU, that import would initialize CUDA. A None in `sys.modules` makes it fail."""
    monkeypatch.setitem(sys.modules, verl_table.SERVER_MODULE, None)
    assert find_job(grpo.check_recipe(trainers.SHIPPED_RECIPE, model=checkpoint))


def our_subclasses():
    """Those that the patches have put in the framework's place, and those that our modules define."""
    candidates = [pkgutil.resolve_name(row.target) for row in ROWS if isinstance(row, Patch)]
    for module in pkgutil.iter_modules(import_module(INTEGRATION).__path__):
        if module.name != "register":  # it defines no class, and importing it would change verl's registries
            candidates += vars(import_module(f"{INTEGRATION}.{module.name}")).values()
    return {cls for cls in candidates if inspect.isclass(cls) and is_ours(cls) and framework_classes(cls)}


def test_every_method_that_our_subclasses_override_is_in_the_table():
    listed = set()
    for row in ROWS:
        owner, attribute = owner_and_attribute(row)
        if isinstance(row, Override) and inspect.isclass(owner):
            listed.add((framework_classes(owner)[0], attribute))
    overridden = set()
    for subclass in our_subclasses():
        bases = framework_classes(subclass)
        # Python's own names, such as `__init__`, cannot be renamed, and nor can those of `abc` and pydantic.
        names = [name for name in vars(subclass) if not name.startswith(("__", "_abc_", "model_config"))]
        overridden |= {(bases[0], name) for name in names if any(name in vars(base) for base in bases)}
    assert {name for _, name in overridden} >= {"forward_step" if trainers.IS_VERL else "update_policy"}
    assert overridden <= listed


def release_with_rename(folder, old_name, new_name):
    """Copies the installed trainer, with one name changed in all its files. Returns a PYTHONPATH that finds it."""
    package = shutil.copytree(Path(import_module("verl").__file__).parent, folder / "release" / "verl")
    for path in package.rglob("*.py"):
        source, count = re.subn(rf"\b{old_name}\b", new_name, path.read_text())
        if count:
            path.write_text(source)
    return grpo.python_path_with(package.parent)


@grpo.needs_easyr1
@pytest.mark.parametrize("symbol", ["PPOConfig.post_init", pytest.param("PPOConfig", marks=pytest.mark.slow)])
def test_a_hyrea_job_stops_when_easyr1_never_calls_our_post_init(checkpoint, tmp_path, symbol):
    python_path = release_with_rename(tmp_path, symbol.rpartition(".")[2], "Renamed")
    output = tiny.run(trainers.command(model=checkpoint), tmp_path, status=1, PYTHONPATH=python_path)
    assert f"HyRea needs verl.trainer.config:{symbol}," in output
    assert "Started a local Ray" not in output


# The steps of verl's trainer that reach our code, with none of Ray's.
LATER_CHECKS = """
import pytest
from omegaconf import OmegaConf
from verl.trainer.ppo.v1 import get_trainer_cls
from verl.workers.rollout.replica import get_rollout_replica_class

trainer = object.__new__(get_trainer_cls("sync"))
trainer.config = OmegaConf.load("config.yaml")
trainer._init_tokenizer()  # imports the recipe's external_lib
with pytest.raises(ValueError, match="HyRea needs verl.utils.config:validate_config,"):
    trainer._init_dataloader()
with pytest.raises(ValueError, match="HyRea needs verl.utils.config:validate_config,"):
    get_rollout_replica_class("vllm")
"""


@tiny.needs_verl
def test_a_hyrea_job_stops_when_verl_never_calls_our_validate_config(checkpoint, tmp_path):
    from omegaconf import OmegaConf

    OmegaConf.save(grpo.load_recipe(trainers.SHIPPED_RECIPE, model=checkpoint), tmp_path / "config.yaml")
    python_path = release_with_rename(tmp_path, "validate_config", "check_config")
    tiny.run([sys.executable, "-c", LATER_CHECKS], tmp_path, PYTHONPATH=python_path)


@tiny.needs_verl
def test_a_launcher_that_skips_validate_config_gets_its_job_from_the_trainer(checkpoint, tmp_path, monkeypatch):
    from easyr1_ext import cluster
    from easyr1_ext.upstream.trainer import init_dataloader

    monkeypatch.setattr(cluster, "_is_hyrea_job", False)
    grpo.write_problems(tmp_path)
    trainer = SimpleNamespace(config=grpo.load_recipe(trainers.SHIPPED_RECIPE, model=checkpoint, **grpo.SETTINGS))
    init_dataloader(lambda trainer: None)(trainer)
    assert find_job(trainer.config).max_response_length == grpo.SETTINGS["response_length"]
    assert trainer.config.data.train_files.endswith(".parquet")
