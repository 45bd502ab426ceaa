# make bench-scanners  `scan` beside picklescan, ModelScan and ModelAudit, for docs/performance.md

.PHONY: bench-scanners
bench-scanners: $(VENV)/.tensorkeep-dev build build/scanners/.ready
	$(BIN)/python bench/scanners.py $(BENCH_ARGS)

build/scanners/.ready: requirements/scanners.txt | $(VENV)/.tensorkeep-run
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@
