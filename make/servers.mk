# make test-servers  nginx and SeaweedFS on loopback; needs micromamba, mamba or conda

export WEED ?= $(abspath build/seaweedfs/bin/weed)

.PHONY: test-servers
test-all: test-servers

test-servers: build-tests $(WEED)
	$(INSTALL_PACKAGES) nginx-light
	PYTHONPATH=tests/python $(BIN)/python -m pytest tests/servers $(PYTEST_ARGS)

$(WEED):
	$(if $(CONDA),,$(error Install micromamba, or set WEED to SeaweedFS's program))
	$(CONDA) create --yes --quiet --prefix $(dir $(@D)) --override-channels -c conda-forge seaweedfs
