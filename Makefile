# With PYTHON=/path/to/python, targets use that interpreter as it is and download nothing.
BUILD := build
# Every pytest worker would compile the tests again.
unexport PYTHONDONTWRITEBYTECODE
ifdef PYTHON
NVIDIA_INCLUDE ?= /usr/local/cuda/include
else
PYTHON := .venv/bin/python
INSTALLED := .venv/installed
TEST_TOOLS := .venv/test-tools
LINT_TOOLS := .venv/lint-tools
WHEELS := $(BUILD)/nvidia/installed
TEST_BEDS := .venv/plot-tools $(BUILD)/ptxas/installed $(BUILD)/torch/installed $(BUILD)/validators/installed \
	$(BUILD)/oldest-headers/installed $(BUILD)/frameworks/installed
NVIDIA_INCLUDE := $(BUILD)/nvidia/nvidia/cu13/include $(BUILD)/nvidia/nvidia/nccl/include
endif
PIP := $(PYTHON) -m pip --quiet --disable-pip-version-check
OTHER_PYTHONS := $(addprefix $(BUILD)/pythons/,conda-3.10 conda-newest oldest-dependencies)
FAKES := $(addprefix $(BUILD)/fakes/,host.so libcuda.so.1 libcupti.so.13 libnccl.so.2 libnvidia-ml.so.1 old-libnvidia-ml.so.1)
COMPILE = mkdir -p $(@D) && $(CC) -shared -fPIC -O1 -ffp-contract=off -D_GNU_SOURCE -U_FORTIFY_SOURCE \
	-Wall -Werror $(addprefix -isystem ,$(NVIDIA_INCLUDE)) -o $@ $<

.PHONY: run test-unit test test-system test-pythons test-gpu bench lint docs fakes clean

run: $(INSTALLED)
	@$(PYTHON) -m docs.tour

test-unit: $(TEST_TOOLS)
	$(PYTHON) -m pytest -q -n 2 -m "not slow" tests/unit

test: $(TEST_TOOLS) fakes
	$(PYTHON) -m pytest -q -n 4 -m "not slow"

test-system: $(TEST_TOOLS) $(TEST_BEDS) fakes
	$(PYTHON) -m pytest -q -n 4 -m slow
	PATH="$$PATH:/usr/sbin" $(PYTHON) -m pytest -q -rsP -n 3 --dist loadgroup tests/system

test-pythons: $(OTHER_PYTHONS:=/installed) fakes
	for folder in $(OTHER_PYTHONS); do \
		$$folder/bin/python -VV && $$folder/bin/python -m pytest -q -n 4 -m core || exit; \
	done

test-gpu: $(TEST_TOOLS)
	$(PYTHON) -m pytest -v -rs tests/gpu

bench: $(TEST_TOOLS) fakes
	$(PYTHON) -m tests.benchmarks.run $(BENCH)

lint: $(LINT_TOOLS)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy --strict gpudoctor
	$(dir $(PYTHON))lint-imports

docs: $(INSTALLED)
	$(PYTHON) -m docs.generate

fakes: $(FAKES)

clean:
	rm -rf .venv $(BUILD) *.egg-info

.venv/bin/pip:
	python3 -m venv .venv

.venv/installed: setup.cfg | .venv/bin/pip
	$(PIP) install -e .
	touch $@

.venv/%-tools: setup.cfg | .venv/bin/pip
	$(PIP) install -e '.[$*]'
	touch $@

# Kept out of the virtual environment, where gpudoctor would find the real NCCL.
$(BUILD)/nvidia/installed: tests/fakes/headers.txt | $(TEST_TOOLS)
	$(PIP) install --no-deps --upgrade --target $(@D) -r $<
	touch $@

# With PYTHON the fakes meet a machine's own toolkit, which may be as old as this.
$(BUILD)/oldest-headers/installed: | $(TEST_TOOLS)
	$(PIP) install --no-deps --upgrade --target $(@D) nvidia-cuda-runtime==13.0.96 nvidia-nvml-dev==13.0.87
	touch $@

# 12.9 is the last ptxas that builds for Maxwell, and it builds for Blackwell too.
$(BUILD)/ptxas/installed: | $(TEST_TOOLS)
	$(PIP) install --no-deps --upgrade --target $(@D) nvidia-cuda-nvcc-cu12==12.9.86 nvidia-cuda-nvdisasm==13.2.86
	touch $@

# A job's own environment: torch for the CPU, and no gpudoctor. Where pip has no CPU build to hand,
# it is fetched from PyTorch's index.
$(BUILD)/torch/installed:
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet torch==2.13.0+cpu || \
		$(@D)/bin/pip install --quiet torch==2.13.0+cpu --index-url https://download.pytorch.org/whl/cpu
	touch $@

# Another, with no torch. pip's plain builds of these two are for the CPU.
$(BUILD)/frameworks/installed:
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet jax onnxruntime
	touch $@

# They carry GitLab's and Kubernetes' schemas, and pin their own dependencies.
$(BUILD)/validators/installed:
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet check-jsonschema kubernetes-validate
	touch $@

$(BUILD)/pythons/conda-%/installed: setup.cfg
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge \
		'$(if $(filter newest,$*),python>=3.14,python=$*)' pip
	$(@D)/bin/python -m pip --quiet install -e '.[test]'
	touch $@

# Each lower bound in setup.cfg becomes a pin.
$(BUILD)/pythons/oldest-dependencies/installed: setup.cfg
	python3 -m venv $(@D)
	$(@D)/bin/pip --quiet install -e '.[test]' \
		$$(sed -n '/^install_requires/,/^$$/ s/>=\([^,;]*\).*/==\1/p' setup.cfg)
	touch $@

$(BUILD)/fakes/host.so: tests/fakes/host.c
	$(COMPILE) -Wno-nonnull-compare -ldl
$(BUILD)/fakes/libcuda.so.1: tests/fakes/cuda.c tests/fakes/machine.h $(WHEELS)
	$(COMPILE)
$(BUILD)/fakes/libcupti.so.13: tests/fakes/cupti.c tests/fakes/machine.h
	$(COMPILE) -ldl
$(BUILD)/fakes/libnccl.so.2: tests/fakes/nccl.c tests/fakes/machine.h $(WHEELS)
	$(COMPILE) -Itests/fakes/nccl_prelude -ldl
$(BUILD)/fakes/libnvidia-ml.so.1: tests/fakes/nvml.c tests/fakes/machine.h $(WHEELS)
	$(COMPILE)
$(BUILD)/fakes/old-libnvidia-ml.so.1: tests/fakes/nvml.c tests/fakes/machine.h $(WHEELS)
	$(COMPILE) -DOLD_DRIVER
