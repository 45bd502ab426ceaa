# make test-ecosystem  Transformers and its neighbours, in an environment without safetensors

ECOSYSTEM := build/ecosystem
ECOSYSTEM_PIP := $(ECOSYSTEM)/bin/python -m pip --quiet --disable-pip-version-check
ECOSYSTEM_SITE = $$($(ECOSYSTEM)/bin/python -c 'import site; print(site.getsitepackages()[0])')

.PHONY: test-ecosystem
test-all: test-ecosystem

test-ecosystem: build-tests $(ECOSYSTEM)/.ready
	rm -rf "$(ECOSYSTEM_SITE)/tensorkeep"
	cp -r "$$($(BIN)/python -c 'import tensorkeep; print(*tensorkeep.__path__)')" "$(ECOSYSTEM_SITE)"
	$(ECOSYSTEM)/bin/python -m pytest tests/ecosystem $(PYTEST_ARGS)

# The reference is kept in a folder off the path, for the runs that the tests compare with.
$(ECOSYSTEM)/.ready: requirements/ecosystem.txt | $(VENV)/.tensorkeep-run
	$(BIN)/python -m venv $(ECOSYSTEM)
	$(ECOSYSTEM_PIP) install torch==2.13.0 -r $<
	$(ECOSYSTEM_PIP) uninstall --yes safetensors
	$(ECOSYSTEM_PIP) install --upgrade --no-deps --target $(ECOSYSTEM)/reference safetensors==0.9.0rc1
	@touch $@
