# make test-ports     the portable platform, macOS, Arm Linux and Windows; see docs/platforms.md
# make test-portable  the whole suite on the portable POSIX platform, built for this machine
# make test-portable-core  the C++ tests of that platform alone, which CI runs
# make build-macos    compile and link for macOS on Arm; nothing can run it here
# make test-windows   the C++ tests, tests/ports and the Python tests under Wine

.PHONY: test-ports test-portable test-portable-core build-macos build-windows
.PHONY: test-windows test-windows-cxx test-windows-cli
test-ports: test-portable build-macos test-arm test-windows
test-all: test-ports

CONFIGURE_PORT = cmake -S . -B $(PORTS)/$(1)/build -G Ninja --log-level=WARNING $(2)
BUILD_PORT = cmake --build $(PORTS)/$(1)/build --parallel "$$(nproc)" --target $(2) -- --quiet

build-macos: dependencies-macos
	$(call CONFIGURE_PORT,macos,$(TOOLCHAIN_macos))
	$(call BUILD_PORT,macos,tensorkeep_cli tensorkeep_shared tensorkeep_core)

build-windows: dependencies-windows
	$(call CONFIGURE_PORT,windows,$(TOOLCHAIN_windows) -DTENSORKEEP_TESTS=ON)
	$(call BUILD_PORT,windows,tensorkeep_cli tensorkeep_shared tensorkeep_tests)
