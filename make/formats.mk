# make fixtures-onnx  writes tests/fixtures/formats/onnx again, with its library; so for each format

FORMATS := caffe code coreml flax joblib keras layouts matlab onnx onnx_quantized orbax tensorflow text tflite

.PHONY: $(FORMATS:%=fixtures-%) fixtures-archive fixtures-executorch fixtures-paddle fixtures-pt2 fixtures-torchao
.PHONY: fixtures-onnx_layouts fixtures-transformers_layouts
bench: build/formats/.ready

$(FORMATS:%=fixtures-%): fixtures-%: build/formats/.ready
	build/formats/bin/python tests/fixtures/make_$*.py

fixtures-executorch: build/executorch/.ready
	build/executorch/bin/python tests/fixtures/make_executorch.py

fixtures-archive: build/archive/.ready
	build/archive/bin/python tests/fixtures/make_archive.py

fixtures-paddle: build/paddle/.ready
	build/paddle/bin/python tests/fixtures/make_paddle.py

fixtures-pt2: build/executorch/.ready build/oldest-torch/.ready
	build/executorch/bin/python tests/fixtures/make_pt2.py build/oldest-torch/bin/python

fixtures-torchao: | $(VENV)/.tensorkeep-dev
	for version in 0.18.0 0.15.0 0.10.0; do \
	  $(BIN)/python -m pip install --quiet --no-deps --upgrade --target build/torchao-$$version torchao==$$version && \
	  PYTHONPATH=build/torchao-$$version $(BIN)/python tests/fixtures/make_torchao.py || exit 1; \
	done

fixtures-onnx_layouts: build/layouts/.ready | $(VENV)/.tensorkeep-dev
	PYTHONPATH=build/layouts $(BIN)/python tests/fixtures/make_onnx_layouts.py

fixtures-transformers_layouts: build/layouts/.ready build/formats/.ready
	PYTHONPATH=build/layouts build/formats/bin/python tests/fixtures/make_transformers_layouts.py

build/layouts/.ready: requirements/layouts.txt | $(VENV)/.tensorkeep-run
	rm -rf $(@D)
	$(PIP) --no-deps --target $(@D) -r $<
	@touch $@

build/formats/.ready: PACKAGES := -r requirements/formats.txt
build/formats/.ready: requirements/formats.txt
build/executorch/.ready: PACKAGES := torch==2.13.0 'executorch==1.5.*' ml_dtypes
build/archive/.ready: PACKAGES := torch==2.13.0 'nemo_toolkit[core]==3.0.*' 'stable-baselines3==2.9.*' lz4 zstandard
build/paddle/.ready: PACKAGES := 'paddlepaddle==3.3.*' ml_dtypes
build/formats/.ready build/archive/.ready build/executorch/.ready build/paddle/.ready: | $(VENV)/.tensorkeep-run
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(PACKAGES)
	@touch $@
