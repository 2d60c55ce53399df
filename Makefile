# Every target that needs .venv sets it up, PyTorch included, and rebuilds what has changed.

PYTHON ?= python3
TORCH ?= torch>=2.9,<2.15
BIN := .venv/bin

# Packages are installed without bytecode. Unless imports may cache it, each process that a test
# starts compiles PyTorch's sources again.
unexport PYTHONDONTWRITEBYTECODE

# With no NVIDIA GPU to run them, one target is enough to keep the kernels compiling.
ifeq ($(shell command -v nvidia-smi),)
export TORCH_CUDA_ARCH_LIST ?= 9.0
endif

CXX_FILES = $(shell find csrc tests examples -name '*.h' -o -name '*.hpp' -o -name '*.cpp' -o -name '*.hip')

.PHONY: demo test build bench lint format check-kernels check-rocm check-install clean

demo: build
	$(BIN)/python examples/deconvolve.py $(ARGS)

test: build
	$(BIN)/python -m pytest $(ARGS)

bench: build
	$(BIN)/python -m benchmarks $(ARGS)

build: .venv/installed
	$(BIN)/python setup.py --quiet build_ext --inplace

check-kernels:
	$(PYTHON) -m tools.check_kernels $(ARGS)

check-rocm: .venv/with-torch
	$(BIN)/python -m tools.check_rocm $(ARGS)

check-install: .venv/with-torch
	$(BIN)/python -m tools.check_install $(ARGS)

lint: .venv/with-linters
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/mypy
	$(BIN)/python -m tools.check_tidy

format: .venv/with-linters
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CXX_FILES)

clean:
	rm -rf build torch_convkit/*.so torch_convkit/_build.json

.venv/with-torch:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile "$(TORCH)" numpy "setuptools>=70.1"
	touch $@

.venv/installed: pyproject.toml .venv/with-torch
	@echo "Compiling torch_convkit; the first time, this takes several minutes."
	$(BIN)/pip install --quiet --no-compile --no-build-isolation --editable ".[test]"
	touch $@

.venv/with-linters: tools/linters.txt .venv/with-torch
	$(BIN)/pip install --quiet --requirement $<
	touch $@
