PYTHON ?= python3
UV_VERSION := 0.14.0
# A checkout of EasyR1, which is not on PyPI. Without one, its tests skip.
EASYR1 ?=
ON_EASYR1 := PYTHONPATH=$(EASYR1) .venv-easyr1/bin/python -m pytest
LATEST := .venv-latest/bin/python -m pytest
V2 := VLLM_USE_V2_MODEL_RUNNER=1
# What a stack's versions can change. Reward and text handling are the same on every stack.
DECODING_TESTS := $(addprefix tests/,test_hook.py patches method latent_forward transformers_plugin vllm_plugin \
  evaluation/test_eval.py evaluation/test_soft_thinking.py doctor)
TRAINING_TESTS := $(addprefix tests/llamafactory_ext/test_,training.py ranks.py resume.py lora.py stacks.py) \
  tests/easyr1_ext

.PHONY: demo test test-easyr1 test-latest test-all lint lock

demo: .venv/ready
	.venv/bin/hyrea demo

test: .venv/ready
	.venv/bin/python -m pytest -m "not slow"

test-easyr1: .venv-easyr1/ready
	$(ON_EASYR1) -m "not slow" $(DECODING_TESTS) $(TRAINING_TESTS)

test-latest: .venv-latest/ready
	$(LATEST) -m "not slow" $(DECODING_TESTS)

test-all: .venv/ready .venv-easyr1/ready .venv-latest/ready
	.venv/bin/python -m pytest
	$(V2) .venv/bin/python -m pytest tests/vllm_plugin
	$(ON_EASYR1)
	$(LATEST) $(DECODING_TESTS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

lock: .venv/ready
	for stack in default easyr1 latest; do \
	  .venv/bin/uv pip compile --quiet --no-header --no-annotate --python-version 3.11 \
	    requirements/$$stack.in --output-file requirements/$$stack.txt || exit 1; \
	done

.venv/ready: requirements/default.txt setup.cfg hyrea_plugins.pth
.venv-easyr1/ready: requirements/easyr1.txt setup.cfg hyrea_plugins.pth
.venv-latest/ready: requirements/latest.txt setup.cfg hyrea_plugins.pth
# Bytecode is compiled now because Ray's start-up can time out on workers that must compile their imports.
.venv/ready .venv-easyr1/ready .venv-latest/ready:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "The lock files need Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet uv==$(UV_VERSION)
	$(@D)/bin/uv pip install --python $(@D) --compile-bytecode --requirement $(filter %.txt,$^) --editable .
	touch $@
