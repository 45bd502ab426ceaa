# make test-oldest-torch  the tests that face torch, on the oldest release that pyproject.toml
#                         claims; needs micromamba, mamba or conda, as PyPI's build brings CUDA

OLDEST_TORCH := build/oldest-torch
OLDEST_TORCH_VERSION := $(shell sed -n 's/^torch = \["torch>=\([0-9.]*\)"\]/\1/p' pyproject.toml)
OLDEST_TORCH_TESTS := $(filter-out %_jax.py,$(wildcard tests/python/test_state*.py)) \
  $(wildcard tests/python/test_torch_*.py) \
  $(patsubst %,tests/python/test_%.py,api entry_points file_objects load_model loading \
    older_dtensors saving_values shards shared_tensors slices streaming)
# These tests use dtypes and settings that torch gained later, or Transformers, which needs those.
NEEDS_NEWER_TORCH := e8m0 or f4 or every_dtype_keeps_its_bits or saved_without_crcs or \
  list_of_shards_has_the_built_in_plan or gguf_gets_a_weight

.PHONY: test-oldest-torch
test-all: test-oldest-torch

test-oldest-torch: build-tests $(OLDEST_TORCH)/.ready
	site=$$($(OLDEST_TORCH)/bin/python -c 'import site; print(site.getsitepackages()[0])') && \
	  rm -rf "$$site/tensorkeep" && \
	  cp -r "$$($(BIN)/python -c 'import tensorkeep; print(*tensorkeep.__path__)')" "$$site"
	cp --remove-destination $(BUILD)/bin/tensorkeep $(OLDEST_TORCH)/bin/
	$(OLDEST_TORCH)/bin/python -m pytest -m 'not slow' -k 'not ($(NEEDS_NEWER_TORCH))' \
	  $(OLDEST_TORCH_TESTS) $(PYTEST_ARGS)

# The Python is that of the build, whose extension module is copied. This torch needs NumPy 1.
$(OLDEST_TORCH)/.ready: pyproject.toml | $(VENV)/.tensorkeep-run
	$(if $(CONDA),,$(error Install micromamba))
	rm -rf $(@D)
	$(CONDA) create --yes --quiet --prefix $(abspath $(@D)) --override-channels -c conda-forge \
	  python=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())') \
	  'pytorch=$(OLDEST_TORCH_VERSION).*=cpu*' 'numpy<2' pip pytest
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --root-user-action=ignore \
	  'numpy<2' 'ml_dtypes>=0.5' safetensors==0.9.0rc1 huggingface_hub hypothesis
	@touch $@
