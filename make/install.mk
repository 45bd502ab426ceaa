# Installs what build/release holds into a temporary folder, and builds the examples against it,
# and against the core alone.
.PHONY: test-install
test: test-install

test-install: build-tests
	$(INSTALL_PACKAGES) pkg-config
	PYTHONPATH=tests/python TENSORKEEP_BUILD=$(BUILD) $(BIN)/python -m pytest --quiet \
	  tests/packages/test_installed.py tests/packages/test_core.py
