# Every target installs what it needs. Python packages live outside the checkout, shared by all clones.
PYTHON ?= python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nnferry
JOBS ?= $(shell nproc)
CLANG ?= clang++-19
FUZZ_SECONDS ?= 900

VENV := $(CACHE)/venv
export PATH := $(CURDIR)/build:$(VENV)/bin:$(PATH)
export PYTHONPATH := $(CURDIR)/python
export NNFERRY_PLATFORMS := $(CACHE)/platforms
CONFIGURE = $(VENV)/bin/cmake -S . -G Ninja -DPython_EXECUTABLE=$(VENV)/bin/python
CPP_FILES = $(shell find src tests -name '*.cpp' -o -name '*.h')

.PHONY: build demo test test-install test-sanitized test-oldest test-pretrained test-long test-windows test-aarch64 test-rest \
  fuzz wheel lint format bench example operators clean system
.NOTPARALLEL:

build: need-build
	@test -f build/build.ninja || $(CONFIGURE) -B build -DNNFERRY_PYTHON=ON -DNNFERRY_TESTS=ON -DNNFERRY_WERROR=ON
	$(VENV)/bin/cmake --build build -j $(JOBS)
	@ln -sfr build/_native.*.so python/nnferry/

demo: build need-demo
	$(VENV)/bin/python examples/demo.py build/demo

test: build need-test env-paddle2 env-paddle3 env-mxnet
	build/nnferry_tests --gtest_brief=1
	$(VENV)/bin/python -m pytest -q -n $(JOBS)

# Generated code under the oldest PyTorch and an old safetensors. Left out: that PyTorch's dynamo exporter, the types
# that the two lack, and what its CPU kernels cannot do in 16 bits (docs/devices.md).
TOO_NEW := True or dynamo or e8m0 or FNUZ or powers_of_two or every_type or every_pair or test_bit_cast or \
  cast_as_inputs or instancenorm_float16 or (in_float16 and SimplifiedLayerNorm) or (rms and float16) or \
  no_operator_raises or (every_mode and candy)
TORCH_TESTS := tests/formats/torch/write
test-oldest: build env-oldest
	$(CACHE)/oldest/bin/python -m pytest -q -n $(JOBS) -k 'not ($(TOO_NEW))' \
	  tests/passes/idioms tests/passes/opset/test_ops_retired.py $(TORCH_TESTS)/ops $(TORCH_TESTS)/package \
	  $(addprefix $(TORCH_TESTS)/test_,backend.py exactness.py module.py precision.py real_models.py)

# Downloads about 1.3 GB from Hugging Face.
test-pretrained: build need-test
	$(VENV)/bin/python -m pytest -q -rP tests/pretrained

# Full-size networks, and longer sweeps than `make test` has.
test-long: build need-test env-paddle2 env-paddle3 env-mxnet
	NNFERRY_FULL_SIZE=1 NNFERRY_SWEEP=1000 $(VENV)/bin/python -m pytest -q -n $(JOBS) \
	  $$(grep -rlE 'NNFERRY_(FULL_SIZE|SWEEP)' tests --include 'test_*.py')

# All the tests that CI leaves out. Each runs even if one before it fails.
test-rest:
	$(MAKE) -k test-long test-pretrained test-oldest wheel test-windows test-aarch64

# These need Debian 12 and micromamba. docs/platforms.md says what they check.
wheel: need-wheel platform-manylinux
	$(VENV)/bin/python -m build --sdist --outdir dist
	tools/build-wheel manylinux dist
	$(VENV)/bin/python tests/platforms/run.py manylinux

test-windows: build cross-windows need-test need-wheel platform-manylinux
	tools/build-wheel windows dist
	$(VENV)/bin/python tests/platforms/run.py windows

test-aarch64: build cross-aarch64 need-test
	$(VENV)/bin/python tests/platforms/run.py aarch64

platform-%: need-build
	tools/prepare-platform $*

cross-%: platform-%
	@test -f build-$*/build.ninja || \
	  $(CONFIGURE) -B build-$* --toolchain cmake/toolchains/$*.cmake -DNNFERRY_TESTS=ON -DNNFERRY_WERROR=ON
	$(VENV)/bin/cmake --build build-$* -j $(JOBS)

test-install: build need-wheel
	tests/install/run

test-sanitized: need-build
	@test -f build-sanitized/build.ninja || $(CONFIGURE) -B build-sanitized -DNNFERRY_TESTS=ON -DNNFERRY_SANITIZE=ON
	$(VENV)/bin/cmake --build build-sanitized -j $(JOBS) --target nnferry_tests
	build-sanitized/nnferry_tests --gtest_brief=1

# Needs Clang with libFuzzer: on Debian, clang-19 and libclang-rt-19-dev.
fuzz: need-test
	@test -f build-fuzz/build.ninja || $(CONFIGURE) -B build-fuzz -DCMAKE_CXX_COMPILER=$(CLANG) -DNNFERRY_FUZZ=ON
	$(VENV)/bin/cmake --build build-fuzz -j $(JOBS)
	$(VENV)/bin/python tests/fuzz/run.py build-fuzz $(CACHE)/fuzz $(FUZZ_SECONDS)

lint: build need-lint
	@$(VENV)/bin/clang-format --dry-run -Werror $(CPP_FILES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	git ls-files 'src/*.cpp' 'tests/*_test.cpp' ':!*/platform/windows/*' ':!*/platform/macos/*' | xargs -n 1 -P $(JOBS) $(VENV)/bin/clang-tidy -p build --quiet

format: need-lint
	@$(VENV)/bin/clang-format -i $(CPP_FILES)
	$(VENV)/bin/ruff check --fix-only --quiet
	$(VENV)/bin/ruff format --quiet

bench: build need-bench env-paddle2 env-paddle3 env-paddle2_rival env-paddle3_rival env-tflite_rival
	missed=0; for name in convert scaling large paddle tflite readable structure quantized simplify eager looping; do \
	  $(VENV)/bin/python bench/$$name.py $(CACHE)/bench/$$name || missed=1; done; exit $$missed

example: build need-test
	$(VENV)/bin/python examples/finetune_minilm.py build/minilm
	$(VENV)/bin/python examples/finetune_lora.py build/lora

operators: build
	for page in tools/*_page.py; do $(VENV)/bin/python $$page || exit; done

clean:
	rm -rf build build-* dist python/nnferry/*.so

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
