# make test-deepspeed      joins what DeepSpeed's CPU build saves, and resumes it under --torch
# make fixtures-deepspeed  writes tests/fixtures/deepspeed again

DEEPSPEED := build/deepspeed
WITH_DEEPSPEED := DS_ACCELERATOR=cpu PYTHONPATH=$(abspath $(DEEPSPEED)):$(abspath tests/python)

.PHONY: test-deepspeed fixtures-deepspeed
test-all: test-deepspeed
bench: $(DEEPSPEED)/.ready

test-deepspeed: build-tests $(DEEPSPEED)/.ready
	$(WITH_DEEPSPEED) $(BIN)/python -m pytest tests/deepspeed_runs $(PYTEST_ARGS)

fixtures-deepspeed: $(DEEPSPEED)/.ready
	$(WITH_DEEPSPEED) $(BIN)/python tests/fixtures/make_deepspeed.py

# Without its own requirements, which would bring another torch.
$(DEEPSPEED)/.ready: requirements/deepspeed.txt | $(VENV)/.tensorkeep-dev
	DS_ACCELERATOR=cpu $(PIP) --no-deps --no-build-isolation --upgrade --target $(@D) -r $<
	@touch $@
