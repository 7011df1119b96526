# Every target installs what it needs. Python packages live outside the checkout, shared by all clones.
PYTHON ?= python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nnferry
JOBS ?= $(shell nproc)

VENV := $(CACHE)/venv
export PATH := $(CURDIR)/build:$(VENV)/bin:$(PATH)
export PYTHONPATH := $(CURDIR)/python
CPP_FILES = $(shell find src tests -name '*.cpp' -o -name '*.h')

.PHONY: build demo test test-install test-pretrained lint format bench example operators clean system
.NOTPARALLEL:

build: need-build
	@test -f build/build.ninja || $(VENV)/bin/cmake -S . -B build -G Ninja -DPython_EXECUTABLE=$(VENV)/bin/python \
	  -DNNFERRY_PYTHON=ON -DNNFERRY_TESTS=ON -DNNFERRY_WERROR=ON
	$(VENV)/bin/cmake --build build -j $(JOBS)
	@ln -sfr build/_native.*.so python/nnferry/

demo: build need-demo
	$(VENV)/bin/python examples/demo.py build/demo

test: build need-test env-paddle2 env-paddle3 env-mxnet
	build/nnferry_tests --gtest_brief=1
	$(VENV)/bin/python -m pytest -q -n $(JOBS)

# Downloads about 600 MB from Hugging Face.
test-pretrained: build need-test
	$(VENV)/bin/python -m pytest -q -rP tests/pretrained

test-install: build
	tests/install/run

lint: build need-lint
	@$(VENV)/bin/clang-format --dry-run -Werror $(CPP_FILES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	git ls-files 'src/*.cpp' 'tests/cpp/*.cpp' | xargs -n 1 -P $(JOBS) $(VENV)/bin/clang-tidy -p build --quiet

format: need-lint
	@$(VENV)/bin/clang-format -i $(CPP_FILES)
	$(VENV)/bin/ruff check --fix-only --quiet
	$(VENV)/bin/ruff format --quiet

bench: build need-bench
	$(VENV)/bin/python bench/convert.py $(CACHE)/bench
	$(VENV)/bin/python bench/large.py $(CACHE)/bench

example: build need-test
	$(VENV)/bin/python examples/finetune_minilm.py build/minilm

operators: build
	$(VENV)/bin/python tools/operators_page.py

clean:
	rm -rf build python/nnferry/*.so

system:
	@PYTHON=$(PYTHON) tools/install-system-packages

# Installs requirements/NAME.txt, unless the environment was last given just these lists.
need-%: system
	@test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	@cat requirements/*.txt | cmp -s - $(VENV)/$*.installed || \
	  { echo "installing requirements/$*.txt"; $(VENV)/bin/pip install -q -r requirements/build.txt -r requirements/$*.txt && \
	    cat requirements/*.txt > $(VENV)/$*.installed; }

# Paddle and MXNet cannot share an environment with PyTorch or with each other.
env-%: system
	@cmp -s requirements/frameworks/$*.txt $(CACHE)/$*/installed || \
	  { echo "installing requirements/frameworks/$*.txt"; $(PYTHON) -m venv $(CACHE)/$* && \
	    $(CACHE)/$*/bin/pip install -q -r requirements/frameworks/$*.txt && \
	    cp requirements/frameworks/$*.txt $(CACHE)/$*/installed; }
