# make dist    an sdist and a self-contained wheel, in dist/ (PYTHON=python3.12 for another Python)
.PHONY: dist test-packages
test-all: test-packages

DIST_VENV := build/dist/venv-$(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_config_var("SOABI"))')

dist: $(DIST_VENV)/.tensorkeep-dist
	PATH="$(abspath $(DIST_VENV))/bin:$$PATH" $(DIST_VENV)/bin/python scripts/build_dist.py

test-packages: dist $(VENV)/.tensorkeep-dev
	AUDITWHEEL=$(abspath $(DIST_VENV))/bin/auditwheel $(BIN)/python -m pytest tests/packages/test_dist.py

$(DIST_VENV)/.tensorkeep-dist: requirements/dist.txt | system-packages
	$(PYTHON) -m venv $(DIST_VENV)
	$(DIST_VENV)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@
