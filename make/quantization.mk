# make test-llama-cpp      our GGUF files in conda-forge's llama.cpp; needs micromamba, mamba or conda
# make fixtures-quantized  writes tests/fixtures/quantized again, with each scheme's library

export LLAMA_CPP ?= $(abspath build/llama.cpp/bin)
CONDA ?= $(firstword $(foreach each,micromamba mamba conda,$(shell command -v $(each))))
QUANTIZERS := build/quantizers

.PHONY: test-llama-cpp fixtures-quantized
test-all: test-llama-cpp
bench: $(LLAMA_CPP)/llama-quantize $(QUANTIZERS)/.ready

test-llama-cpp: build-tests $(LLAMA_CPP)/llama-quantize
	PYTHONPATH=tests/python $(BIN)/python -m pytest tests/llama_cpp $(PYTEST_ARGS)

$(LLAMA_CPP)/llama-quantize:
	$(if $(CONDA),,$(error Install micromamba, or set LLAMA_CPP to the folder of llama.cpp's programs))
	$(CONDA) create --yes --quiet --prefix $(dir $(@D)) --override-channels -c conda-forge 'llama.cpp=*=cpu*'

fixtures-quantized: $(QUANTIZERS)/.ready
	PYTHONPATH=$(QUANTIZERS) $(BIN)/python tests/fixtures/make_quantized.py

# Without their own requirements, which would bring another torch.
$(QUANTIZERS)/.ready: requirements/quantizers.txt | $(VENV)/.tensorkeep-dev
	$(PIP) --no-deps --no-build-isolation --upgrade --target $(@D) -r $<
	@touch $@
