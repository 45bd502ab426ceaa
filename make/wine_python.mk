# make test-windows-python  the Python tests that need no framework, on Windows's CPython under Wine

# NumPy calls functions that Wine 8's C library lacks, so Microsoft's is used, which CPython brings.
WINE_FOR_PYTHON = env WINEPREFIX=$(abspath $(PORTS)/windows/wine-python) WINEDEBUG=-all \
  LC_ALL=C.UTF-8 WINEDLLOVERRIDES='ucrtbase=n,b;winedbg.exe=d'

.PHONY: test-windows-python

# Under Wine, Python cannot start if its output is a file, so it gets a pipe.
test-windows-python: windows-python $(WINDOWS_PYTHON)/.for-tests
	$(WINE_FOR_PYTHON) PYTHONPATH=tests/python wine $(WINDOWS_PYTHON)/python.exe -m pytest \
	  -p numpy_only -p no:cacheprovider -m 'not slow' $(or $(PYTEST_ARGS),tests/python) </dev/null 2>&1 | cat

$(WINDOWS_PYTHON)/.for-tests: requirements/wine.txt tests/ports/wine_random.c tests/ports/wine_gaps.pth \
    $(WINDOWS_PYTHON)/.created | build-tools
	$(INSTALL_PACKAGES) wine wine64 g++-mingw-w64-x86-64-posix
	$(PIP) --upgrade --platform win_amd64 --python-version 3.12 --only-binary :all: \
	  --target $(@D)/Lib/site-packages -r $<
	x86_64-w64-mingw32-gcc -shared tests/ports/wine_random.c -o $(@D)/bcryptprimitives.dll
	cp tests/ports/wine_gaps.pth $(@D)/Lib/site-packages
	$(WINE_FOR_PYTHON) wine winecfg -v win10 >/dev/null 2>&1
	@touch $@
