# make test-arm  cross-compile for Arm Linux, and run the C++ tests and tests/ports under qemu-user
#
# It needs no root beyond installing the compiler and the emulator, and registers no binfmt handler.

ARM := $(abspath build/ports/arm)
ARM_PACKAGES := libc6-dev libstdc++-12-dev libsimdjson-dev libhwy-dev libfmt-dev libcli11-dev \
  nlohmann-json3-dev zlib1g-dev libdeflate-dev libisal-dev libssl-dev libzstd-dev liblz4-dev \
  libsnappy-dev libhdf5-dev libcurl4-openssl-dev libpugixml-dev libgtest-dev libgmock-dev
# A Cortex-A72 has NEON and nothing later, so an instruction that not every CPU has would fail.
ARM_EMULATOR := qemu-aarch64 -cpu cortex-a72 -L $(ARM)/sysroot
RUN_ON_ARM := $(ARM_EMULATOR) -E LD_PRELOAD=$(ARM)/emulator_gaps.so
NEEDS_POPULATING := ColdReads.ThePageLoaderSurvivesAFileThatWasCutShort
NEEDS_VFORK := Programs.ThatFailOrAreMissingOrHangAreToldApart

.PHONY: test-arm test-arm-cxx test-arm-cli build-arm arm-tools

test-arm: test-arm-cxx test-arm-cli

# One process, as the emulator is slow to start.
test-arm-cxx: build-arm
	@echo "Skipping $(NEEDS_POPULATING): qemu ignores MADV_POPULATE_READ."
	@echo "Skipping $(NEEDS_VFORK): under qemu, posix_spawn reports no failed exec."
	$(RUN_ON_ARM) $(ARM)/build/tests/tensorkeep_tests --gtest_brief=1 \
	  --gtest_filter=-$(NEEDS_POPULATING):$(NEEDS_VFORK)

test-arm-cli: build-arm build-tests
	TENSORKEEP_PORT='$(RUN_ON_ARM) $(ARM)/build/bin/tensorkeep' \
	  $(BIN)/python -m pytest tests/ports $(PYTEST_ARGS)

build-arm: $(ARM)/sysroot/.unpacked $(ARM)/emulator_gaps.so build-tools
	$(call CONFIGURE_PORT,arm,--toolchain cmake/toolchains/arm.cmake -DTENSORKEEP_TESTS=ON)
	$(call BUILD_PORT,arm,tensorkeep_cli tensorkeep_tests)

$(ARM)/sysroot/.unpacked: scripts/make_sysroot.sh
	scripts/make_sysroot.sh arm64 $(@D) $(ARM_PACKAGES)
	@touch $@

$(ARM)/emulator_gaps.so: tests/ports/emulator_gaps.c $(ARM)/sysroot/.unpacked | arm-tools
	aarch64-linux-gnu-gcc --sysroot=$(ARM)/sysroot -Wall -Wextra -shared -fPIC $< -o $@ \
	  -DEMULATOR='$(foreach word,$(ARM_EMULATOR),"$(word)",)'

arm-tools:
	@$(INSTALL_PACKAGES) g++-aarch64-linux-gnu qemu-user
