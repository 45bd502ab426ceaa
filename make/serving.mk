# make test-serving  the load format in vLLM and in SGLang, each in an environment of its own

SERVING := build/serving
SERVING_PIP = $(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile
VLLM_RELEASE := 0.36.0
# vLLM is built with no kernels, and skips its optional Rust parts when it finds no compiler. It
# would add "+empty" to its version, which pip refuses.
SERVING_INSTALL_vllm = VLLM_TARGET_DEVICE=empty VLLM_VERSION_OVERRIDE=$(VLLM_RELEASE) RUSTC=false \
  CARGO=false $(SERVING_PIP) --no-build-isolation --no-binary vllm torch==2.13.0 vllm==$(VLLM_RELEASE)
SERVING_INSTALL_sglang = $(SERVING_PIP) --no-deps sglang==1.0.1

.PHONY: test-serving
.PRECIOUS: $(SERVING)/%/.ready
test-all: test-serving
test-serving: test-serving-vllm test-serving-sglang

# The servers find the plug-in by the entry points in the package's dist-info.
test-serving-%: $(SERVING)/%/.ready build-tests
	site=$$(echo $(SERVING)/$*/lib/python3*/site-packages) && \
	  package=$$($(BIN)/python -c 'import tensorkeep; print(*tensorkeep.__path__)') && \
	  rm -rf "$$site"/tensorkeep "$$site"/tensorkeep-*.dist-info && \
	  cp -r "$$package" "$$package"-*.dist-info "$$site"
	TEST_SERVER=$* $(SERVING)/$*/bin/python -m pytest tests/serving $(PYTEST_ARGS)

$(SERVING)/%/.ready: requirements/%.txt make/serving.mk | $(VENV)/.tensorkeep-run
	$(BIN)/python -m venv $(@D)
	$(SERVING_PIP) torch==2.13.0 -r $<
	$(SERVING_INSTALL_$*)
	@touch $@
