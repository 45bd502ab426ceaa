# make test-servers  nginx, SeaweedFS and the clouds' fsspec packages on loopback; needs micromamba, mamba or conda
# make test-libcurl  HTTP and S3 with other releases of libcurl; needs the same

export WEED ?= $(abspath build/seaweedfs/bin/weed)
# Apart from the environment, since they pin botocore.
CLOUDS := build/clouds

.PHONY: test-servers
test-all: test-servers

test-servers: build-tests $(WEED) $(CLOUDS)/.installed
	$(INSTALL_PACKAGES) nginx-light
	PYTHONPATH=$(abspath tests/python):$(abspath $(CLOUDS)) $(BIN)/python -m pytest tests/servers \
	  $(PYTEST_ARGS)

$(CLOUDS)/.installed: requirements/clouds.txt | $(VENV)/.tensorkeep-dev
	$(PIP) --upgrade --target $(CLOUDS) -r $<
	touch $@

$(WEED):
	$(if $(CONDA),,$(error Install micromamba, or set WEED to SeaweedFS's program))
	$(CONDA) create --yes --quiet --prefix $(dir $(@D)) --override-channels -c conda-forge seaweedfs

# The oldest and the newest on conda-forge.
LIBCURLS := oldest newest
LIBCURL_oldest := libcurl=7.61.1
LIBCURL_newest := libcurl

.PHONY: test-libcurl
.PRECIOUS: build/libcurl/%/lib/libcurl.so.4
test-all: test-libcurl
test-libcurl: $(LIBCURLS:%=test-libcurl-%)

test-libcurl-%: build/libcurl/%/lib/libcurl.so.4 build-tests
	LD_LIBRARY_PATH=$(abspath $(<D)) $(RUN_PYTHON_TESTS) -m 'not slow' tests/python/test_s3.py \
	  tests/python/test_http.py $(PYTEST_ARGS)

build/libcurl/%/lib/libcurl.so.4:
	$(if $(CONDA),,$(error Install micromamba))
	$(CONDA) create --yes --quiet --prefix $(dir $(@D)) --override-channels -c conda-forge '$(LIBCURL_$*)'
