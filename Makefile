# Every target that needs .venv sets it up, PyTorch included, and rebuilds what has changed.

PYTHON ?= python3
TORCH ?= torch>=2.9,<2.15
TORCH_INDEX ?=
BIN := .venv/bin
NVIDIA_DRIVER := $(shell command -v nvidia-smi)
AMD_DRIVER := $(wildcard /dev/kfd)

# Packages are installed without bytecode. Unless imports may cache it, each process that a test
# starts compiles PyTorch's sources again.
unexport PYTHONDONTWRITEBYTECODE

# With no NVIDIA GPU to run them, one target without PTX is enough to keep the kernels compiling.
ifeq ($(NVIDIA_DRIVER),)
export TORCH_CUDA_ARCH_LIST ?= 9.0a
endif

# Left to itself pip takes the CUDA build of PyTorch, which cannot use an AMD GPU.
TORCH_CHOICES := $(TORCH_INDEX) $(filter-out file,$(origin TORCH)) \
  $(findstring rocm,$(PIP_INDEX_URL) $(PIP_EXTRA_INDEX_URL)) $(filter-out 0,$(CONVKIT_CPU_ONLY))
NEEDS_ROCM_TORCH := $(if $(strip $(NVIDIA_DRIVER) $(TORCH_CHOICES)),,$(AMD_DRIVER))

CXX_FILES = $(shell find csrc tests examples -name '*.h' -o -name '*.hpp' -o -name '*.cpp' -o -name '*.hip')

.PHONY: demo test build bench lint format check-kernels check-rocm check-install clean

# The demo has no use for kernels that this machine cannot run, and they take minutes to compile.
demo: export CONVKIT_CPU_NATIVE ?= 1
ifeq ($(NVIDIA_DRIVER)$(AMD_DRIVER),)
demo: export CONVKIT_CPU_ONLY ?= 1
endif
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
ifneq ($(NEEDS_ROCM_TORCH),)
	@$(BIN)/python -c "import torch; assert torch.version.hip" 2>/dev/null || { \
	  echo "This machine has an AMD GPU, which needs the ROCm build of PyTorch. Take the"; \
	  echo "--index-url that PyTorch's installation page gives for your ROCm, and run:"; \
	  echo "    make $(MAKECMDGOALS) TORCH_INDEX=<that URL>"; \
	  echo "Or, to leave the GPU unused: make $(MAKECMDGOALS) CONVKIT_CPU_ONLY=1"; \
	  exit 1; } >&2
endif
	$(PYTHON) -m venv .venv
ifneq ($(TORCH_INDEX),)
	$(BIN)/pip install --quiet --no-compile --index-url "$(TORCH_INDEX)" "$(TORCH)"
endif
	$(BIN)/pip install --quiet --no-compile "$(TORCH)" numpy "setuptools>=70.1"
	touch $@

.venv/installed: pyproject.toml .venv/with-torch
	@echo "Compiling torch_convkit; the first time, this takes several minutes."
	$(BIN)/pip install --quiet --no-compile --no-build-isolation --editable ".[test]"
	touch $@

.venv/with-linters: tools/linters.txt .venv/with-torch
	$(BIN)/pip install --quiet --requirement $<
	touch $@
