# make test-sanitizers  the C++ tests and the fuzzers' seeds and findings under ASan and UBSan,
#                       and the engine's tests under TSan
# make fuzz             every fuzzer (FUZZ_ARGS=--help for the options)
# make fuzz-coverage    the lines that their inputs reach

CLANG := clang++-19
# Takes a folder, its targets and its options. It locks, as CI starts these early, in the background.
BUILD_WITH_CLANG = mkdir -p build/$(1) && exec 9<build/$(1) && flock 9 && \
  cmake -S . -B build/$(1) -G Ninja --log-level=WARNING $(3) \
    -DCMAKE_CXX_COMPILER=$(CLANG) -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld -DCMAKE_BUILD_TYPE=None && \
  cmake --build build/$(1) --parallel "$$(nproc)" --target $(2) -- --quiet
ADDRESS := -DTENSORKEEP_SANITIZE=address,undefined
ENGINE_TESTS := Concurrency|Prefetching|Transfer|Workers|^Load[.]|EverySink|EverySource.*Thread|^Checksums|^Shards[.]|SlowDevice|Device.*Cuda

.PHONY: test-sanitizers fuzz fuzz-coverage build-fuzz build-address build-thread clang
test-all: test-sanitizers

test-sanitizers: build-tests build-address build-thread
	$(call RUN_CXX_TESTS,build/address)
	$(BIN)/python fuzz/run.py replay --program build/address/bin/tensorkeep_fuzz
	$(call RUN_CXX_TESTS,build/thread,-R '$(ENGINE_TESTS)')

build-address: clang
	@$(call BUILD_WITH_CLANG,address,tensorkeep_tests tensorkeep_fuzz,$(ADDRESS) -DTENSORKEEP_TESTS=ON)

build-thread: clang
	@$(call BUILD_WITH_CLANG,thread,tensorkeep_tests,-DTENSORKEEP_SANITIZE=thread -DTENSORKEEP_TESTS=ON)

fuzz: build-tests build-fuzz
	$(BIN)/python fuzz/run.py fuzz $(FUZZ_ARGS)

build-fuzz: clang
	@$(call BUILD_WITH_CLANG,fuzz,tensorkeep_fuzz,$(ADDRESS) -DTENSORKEEP_FUZZ=ON -DCMAKE_CXX_FLAGS=-O1)

COUNT_LINES := -fprofile-instr-generate -fcoverage-mapping -w
fuzz-coverage: clang
	@$(call BUILD_WITH_CLANG,coverage,tensorkeep_fuzz,-DTENSORKEEP_FUZZ=ON -DCMAKE_CXX_FLAGS='$(COUNT_LINES)')
	$(BIN)/python fuzz/run.py coverage --program build/coverage/bin/tensorkeep_fuzz $(FUZZ_ARGS)

clang: build-tools
	@$(INSTALL_PACKAGES) clang-19 libclang-rt-19-dev lld-19 llvm-19 libgtest-dev libgmock-dev
