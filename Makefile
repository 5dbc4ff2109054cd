PYTHON ?= python3
UV_VERSION := 0.14.0
# A checkout of EasyR1, which is not on PyPI. Without one, its tests skip.
EASYR1 ?=
ON_EASYR1 := PYTHONPATH=$(EASYR1) .venv-easyr1/bin/python -m pytest

.PHONY: demo test test-easyr1 test-all lint lock

demo: .venv/ready
	.venv/bin/hyrea demo

test: .venv/ready
	.venv/bin/python -m pytest -m "not slow"

# What transformers 4.57 and vLLM 0.11 can change. Reward and text handling are the same on every stack.
test-easyr1: .venv-easyr1/ready
	$(ON_EASYR1) -m "not slow" $(addprefix tests/test_,$(addsuffix .py,forward markers generate vllm cold_start grpo hook))

test-all: .venv/ready .venv-easyr1/ready
	.venv/bin/python -m pytest
	VLLM_USE_V2_MODEL_RUNNER=1 TRITON_INTERPRET=1 .venv/bin/python -m pytest tests/test_vllm.py
	$(ON_EASYR1)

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
