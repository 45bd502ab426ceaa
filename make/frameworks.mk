# make test-frameworks  TensorFlow, MLX and Paddle, each in an environment of its own

FRAMEWORKS := tensorflow mlx paddle
FRAMEWORK_PACKAGE_tensorflow := tensorflow-cpu==2.22.*
FRAMEWORK_PACKAGE_mlx := mlx[cpu]==0.32.*
FRAMEWORK_PACKAGE_paddle := paddlepaddle==3.3.*

.PHONY: test-frameworks
.PRECIOUS: build/frameworks/%/.ready
test-all: test-frameworks
test-frameworks: $(FRAMEWORKS:%=test-framework-%)
bench: with-tensorkeep-tensorflow

test-framework-%: with-tensorkeep-%
	TEST_FRAMEWORK=$* build/frameworks/$*/bin/python -m pytest tests/frameworks $(PYTEST_ARGS)

with-tensorkeep-%: build/frameworks/%/.ready build-tests
	site=$$(echo build/frameworks/$*/lib/python3*/site-packages) && rm -rf "$$site/tensorkeep" && \
	  cp -r "$$($(BIN)/python -c 'import tensorkeep; print(*tensorkeep.__path__)')" "$$site"

build/frameworks/%/.ready: | $(VENV)/.tensorkeep-run
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check \
	  '$(FRAMEWORK_PACKAGE_$*)' 'ml_dtypes>=0.5' safetensors==0.9.0rc1 pytest
	@touch $@
