# Every target sets up what it needs. For another Python: make test PYTHON=python3.13 VENV=.venv-3.13
PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt

BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest
DEMO := build/demo
export TF_CPP_MIN_LOG_LEVEL ?= 3

.PHONY: demo test test-slow test-runners test-lowest test-install lint constraints clean

demo: $(VENV)/has-test
	rm -rf $(DEMO)
	$(BIN)/python -m tools.package examples/digits.py:process --out $(DEMO)/package
	$(BIN)/tfbackend run $(DEMO)/package --data examples/digits.py:train_clients \
		--rounds 40 --clients_per_round 20 --seed 1 --out $(DEMO)/run \
		--eval examples/digits.py:evaluation --eval_data examples/digits.py:test_clients --eval_every 5
	$(BIN)/python examples/digits.py $(DEMO)/run

test: $(VENV)/has-test
	$(PYTEST) -n 2 --dist loadfile -m "not slow" --ignore tests/runners

# Tests reach no other machine, so the fine-tuning example's model is fetched first.
test-slow: $(VENV)/has-test
	$(BIN)/hf download --quiet sentence-transformers/all-MiniLM-L6-v2 \
		config.json tokenizer_config.json vocab.txt model.safetensors
	$(PYTEST) -n 2 --dist worksteal -m slow --ignore tests/runners

# Prism, a Flink cluster, bucket servers and Dataflow's dry run. Needs Linux, Go, Maven, Java 17
# and micromamba.
test-runners: $(VENV)/has-test $(VENV)/has-gcp
	$(BIN)/python -m tests.runners.install
	$(PYTEST) -n 2 --dist loadgroup tests/runners

# The tests, with each dependency at the lower bound that pyproject.toml gives it.
test-lowest: build/lowest.txt
	$(MAKE) test VENV=.venv-lowest CONSTRAINTS=$<

# A user's program outside the checkout, from the wheel and from `pip install git+file://...`.
test-install:
	PYTHON=$(PYTHON) bash .ci/check_install

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python protos/generate.py --check

# Needs uv. It keeps the pins that still fit; delete the file to upgrade them all.
constraints:
	uv pip compile pyproject.toml --universal --python-version 3.11 --all-extras --no-annotate \
		--custom-compile-command "make constraints" --quiet --output-file constraints.txt

clean:
	rm -rf build dist .venv .venv-*

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Installs one extra. pip compiles the libraries' byte code, which halves TensorFlow's import time.
$(VENV)/has-%: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --compile --constraint $(CONSTRAINTS) --editable ".[$*]"
	$(BIN)/python -m compileall -q tfbackend
	touch $@

build/lowest.txt: pyproject.toml
	mkdir -p build
	sed -n '/^dependencies = /,/^]/s/^ *"\([^>]*\)>=\([^,"]*\).*/\1==\2/p' $< > $@
