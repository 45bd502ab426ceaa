# make test-windows-python  the Python tests that need no framework, on Windows's CPython under Wine

# NumPy calls functions that Wine 8's C library lacks, so Microsoft's is used, which CPython brings.
WINE_FOR_PYTHON = env WINEPREFIX=$(abspath $(PORTS)/windows/wine-python) WINEDEBUG=-all \
  LC_ALL=C.UTF-8 WINEDLLOVERRIDES='ucrtbase=n,b;mscoree,mshtml,winedbg.exe=d' \
  WINEPATH=Z:$(WINDOWS_TOOLS)/Library/bin

.PHONY: test-windows-python

# Python cannot start under Wine if its output is a file, so it gets a pipe. Wine's services are
# started before that, or they would hold the pipe open.
test-windows-python: windows-python $(WINDOWS_PYTHON)/.for-tests $(WINDOWS_TOOLS)/.installed
	{ $(WINE_FOR_PYTHON) wineserver -p60; $(WINE_FOR_PYTHON) wine winecfg -v win10; } >/dev/null 2>&1
	$(WINE_FOR_PYTHON) PYTHONPATH=tests/python TENSORKEEP_PORT_LACKS=hdf5 \
	  wine $(WINDOWS_PYTHON)/python.exe -m pytest -p numpy_only -p no:cacheprovider -m 'not slow' \
	  tests/python $(PYTEST_ARGS) </dev/null 2>&1 | cat

$(WINDOWS_PYTHON)/.for-tests: requirements/wine.txt tests/ports/wine_random.c tests/ports/wine_gaps.pth \
    $(WINDOWS_PYTHON)/.created | build-tools
	$(INSTALL_PACKAGES) wine wine64 g++-mingw-w64-x86-64-posix
	$(PIP) --upgrade --platform win_amd64 --python-version 3.12 --only-binary :all: \
	  --target $(@D)/Lib/site-packages -r $<
	x86_64-w64-mingw32-gcc -shared tests/ports/wine_random.c -o $(@D)/bcryptprimitives.dll
	cp tests/ports/wine_gaps.pth $(@D)/Lib/site-packages
	@mkdir -p $(PORTS)/windows/wine-python && touch $@
