# make test-ray  the Ray example, on a local cluster
.PHONY: test-ray
test-all: test-ray

test-ray: build-tests
	$(PIP) 'ray==2.61.*'
	$(BIN)/python -m pytest tests/ray $(PYTEST_ARGS)
