# make test-ports         all of the below, and test-arm; see docs/platforms.md
# make test-portable      the whole suite on the portable POSIX platform, built for this machine
# make test-portable-cxx  only its C++ tests, which CI runs
# make build-macos        compile and link for macOS on Arm, with zig; nothing here can run it
# make test-windows       the C++ tests, tests/ports and the Python tests under Wine

.PHONY: test-ports test-portable test-portable-cxx build-portable build-macos build-windows
.PHONY: test-windows test-windows-cxx test-windows-cli
test-ports: test-portable build-macos test-arm test-windows
test-all: test-ports

PORTABLE := $(PORTS)/portable
CONFIGURE_PORT = cmake -S . -B $(PORTS)/$(1)/build -G Ninja --log-level=WARNING $(2)
BUILD_PORT = cmake --build $(PORTS)/$(1)/build --parallel "$$(nproc)" --target $(2) -- --quiet

test-portable: test-portable-cxx build-tests
	TENSORKEEP_PORT_LACKS=fast-paths $(PORTABLE)/venv/bin/python -m pytest --numprocesses 2 \
	  --dist loadfile -m 'not slow' $(PYTEST_ARGS)
	TENSORKEEP_PORT=$(abspath $(PORTABLE))/venv/bin/tensorkeep $(BIN)/python -m pytest tests/ports

test-portable-cxx: build-portable
	$(call BUILD_PORT,portable,tensorkeep_tests)
	$(call RUN_CXX_TESTS,$(PORTABLE)/build)

# Without ISA-L, as on macOS. The environment has this package, and takes all others from the usual.
build-portable: $(VENV)/.tensorkeep-dev
	@$(INSTALL_PACKAGES) libgtest-dev libgmock-dev
	@$(BIN)/python -m venv --without-pip $(PORTABLE)/venv
	@$(BIN)/python -c 'import site; print(*site.getsitepackages(), sep="\n")' \
	  > $$(echo $(PORTABLE)/venv/lib/python3*/site-packages)/usual.pth
	@$(PORTABLE)/venv/bin/python -m pip install --quiet --disable-pip-version-check . \
	  --no-build-isolation --no-deps --ignore-installed --config-settings=build-dir=$(PORTABLE)/build \
	  $(addprefix --config-settings=cmake.define.TENSORKEEP_,PLATFORM=portable ISAL=OFF TESTS=ON)

build-macos: dependencies-macos
	$(call CONFIGURE_PORT,macos,$(TOOLCHAIN_macos))
	$(call BUILD_PORT,macos,tensorkeep_cli tensorkeep_shared tensorkeep_core)

build-windows: dependencies-windows
	$(call CONFIGURE_PORT,windows,$(TOOLCHAIN_windows) -DTENSORKEEP_TESTS=ON)
	$(call BUILD_PORT,windows,tensorkeep_cli tensorkeep_shared tensorkeep_tests)

# The tests of stores start servers in Windows's Python, and reach them through Windows's libcurl.
WINDOWS_TOOLS := $(abspath $(PORTS)/windows/tools)
WINDOWS_BUILD := $(abspath $(PORTS)/windows/build)
WITH_WINE := env WINEPREFIX=$(abspath $(PORTS)/windows/wine) WINEDEBUG=-all LC_ALL=C.UTF-8 \
  WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe=d' \
  WINEPATH=Z:$(WINDOWS_TOOLS)\;Z:$(WINDOWS_TOOLS)/Library/bin
# Otherwise each program waits for Wine's services to start, and to end.
KEEP_WINE_UP := { $(WITH_WINE) wineserver -p60; $(WITH_WINE) wine winecfg -v win10; } >/dev/null 2>&1

test-windows: test-windows-cxx test-windows-cli test-windows-python

# Python cannot start under Wine if its standard streams are files, so they are pipes.
test-windows-cxx: build-windows $(WINDOWS_TOOLS)/.installed
	$(KEEP_WINE_UP)
	for tests in minimal/tensorkeep_core_tests tensorkeep_tests; do \
	  $(WITH_WINE) wine $(WINDOWS_BUILD)/tests/$$tests.exe --gtest_brief=1 </dev/null 2>&1 | cat || exit 1; \
	done

test-windows-cli: build-windows build-tests $(WINDOWS_TOOLS)/.installed
	$(KEEP_WINE_UP)
	$(WITH_WINE) TENSORKEEP_PORT='wine $(WINDOWS_BUILD)/bin/tensorkeep.exe' TENSORKEEP_PORT_LACKS=hdf5 \
	  $(BIN)/python -m pytest tests/ports $(PYTEST_ARGS)

$(WINDOWS_TOOLS)/.installed:
	@$(NEED_MICROMAMBA)
	@$(INSTALL_PACKAGES) wine wine64
	$(CONDA_CREATE) --platform win-64 --prefix $(@D) python=3.12 libcurl
	@mkdir -p $(PORTS)/windows/wine && touch $@
