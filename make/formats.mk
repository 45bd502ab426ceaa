# make fixtures-onnx  writes tests/fixtures/formats/onnx again, with its library; so for each format

FORMATS := caffe coreml flax keras matlab onnx orbax tensorflow text tflite

.PHONY: $(FORMATS:%=fixtures-%) fixtures-executorch
bench: build/formats/.ready

$(FORMATS:%=fixtures-%): fixtures-%: build/formats/.ready
	build/formats/bin/python tests/fixtures/make_$*.py

fixtures-executorch: build/executorch/.ready
	build/executorch/bin/python tests/fixtures/make_executorch.py

build/formats/.ready: PACKAGES := -r requirements/formats.txt
build/formats/.ready: requirements/formats.txt
build/executorch/.ready: PACKAGES := torch==2.13.0 'executorch==1.5.*' ml_dtypes
build/formats/.ready build/executorch/.ready: | $(VENV)/.tensorkeep-run
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(PACKAGES)
	@touch $@
