# make dist                in dist/: an sdist, the manylinux wheel for every CPython from 3.10, and
#                          an archive of the command
# make dist-free-threaded  the wheel for free-threaded CPython 3.14
# make dist-windows        the wheel for CPython 3.12 and later on Windows, and the command's archive
# make windows-python      conda-forge's CPython 3.12 for Windows, with that wheel and NumPy
.PHONY: dist dist-free-threaded dist-windows windows-python test-packages test-workflows
test-all: test-packages

DIST_VENV := build/dist/venv
DIST_BIN := $(abspath $(DIST_VENV))/bin
# Each is an environment of conda-forge's, named for what it holds.
DIST_PYTHONS := build/dist/pythons
WINDOWS_PYTHON := $(PORTS)/windows/python
WITH_DIST_TOOLS := PATH="$(DIST_BIN):$$PATH"
BUILD_MANYLINUX = scripts/build_dist.py $(PORTS)/manylinux $(TOOLCHAIN_manylinux) \
  --manylinux manylinux_2_28_x86_64 $(RELEASE_SETTINGS)
RELEASE_SETTINGS := -Cbuild.targets=_native -Cbuild.targets=tensorkeep_cli

dist: $(DIST_VENV)/.installed dependencies-manylinux
	@$(WITH_DIST_TOOLS) $(DIST_BIN)/python $(BUILD_MANYLINUX) -Cwheel.py-api=cp310

# scikit-build-core would empty the build folder if it found itself in another place.
dist-free-threaded: $(DIST_VENV)/.installed dependencies-manylinux $(DIST_PYTHONS)/3.14t/.installed
	@$(WITH_DIST_TOOLS) PYTHONPATH=$$(echo $(abspath $(DIST_VENV))/lib/python*/site-packages) \
	  $(DIST_PYTHONS)/3.14t/bin/python $(BUILD_MANYLINUX) --wheel-only

dist-windows: $(DIST_VENV)/.installed dependencies-windows $(WINDOWS_PYTHON)/.created
	@$(WITH_DIST_TOOLS) $(DIST_BIN)/python scripts/build_dist.py $(PORTS)/windows \
	  $(TOOLCHAIN_windows) $(RELEASE_SETTINGS) -Cwheel.tags=cp312-abi3-win_amd64 \
	  -DTENSORKEEP_WINDOWS_PYTHON=$(abspath $(WINDOWS_PYTHON))

windows-python: dist-windows
	$(DIST_BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --upgrade \
	  --platform win_amd64 --python-version 3.12 --only-binary :all: \
	  --target $(WINDOWS_PYTHON)/Lib/site-packages $$(ls -t dist/*-win_amd64.whl | head -1)
	@mkdir -p $(WINDOWS_PYTHON)/Scripts
	mv $(WINDOWS_PYTHON)/Lib/site-packages/bin/tensorkeep.exe $(WINDOWS_PYTHON)/Scripts

# micromamba puts pip where Linux would have it, and Wine could take that lib/ for Lib/.
$(WINDOWS_PYTHON)/.created:
	@$(NEED_MICROMAMBA)
	$(CONDA_CREATE) --prefix $(abspath $(@D)) --platform win-64 python=3.12
	rm -rf $(@D)/bin $(@D)/lib
	@touch $@

test-workflows: $(DIST_VENV)/.installed build/dist/actionlint/.installed $(VENV)/.tensorkeep-dev
	$(BIN)/python -m pytest tests/packages/test_workflows.py

test-packages: dist dist-free-threaded test-workflows \
    $(DIST_PYTHONS)/3.10/.installed $(DIST_PYTHONS)/3.13/.installed
	$(BIN)/python -m pytest tests/packages/test_dist.py tests/packages/test_system_packages.py

$(DIST_VENV)/.installed: requirements/dist.txt | system-packages
	$(PYTHON) -m venv $(DIST_VENV)
	$(DIST_BIN)/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

# The README's quick start needs torch, whose build on PyPI is gigabytes larger.
$(DIST_PYTHONS)/%/.installed:
	@$(NEED_MICROMAMBA)
	$(CONDA_CREATE) --prefix $(abspath $(@D)) \
	  $(if $(filter %t,$*),python-freethreading=$(*:t=),python=$* 'pytorch=*=cpu_generic*')
	@touch $@

build/dist/actionlint/.installed:
	@$(NEED_MICROMAMBA)
	$(CONDA_CREATE) --prefix $(abspath $(@D)) actionlint shellcheck
	@touch $@
