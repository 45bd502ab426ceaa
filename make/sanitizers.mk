# make test-sanitizers  the C++ tests and the fuzzers' seeds and findings under ASan and UBSan,
#                       and the engine's tests under TSan
# make fuzz             every fuzzer (FUZZ_ARGS=--help for the options)

CLANG := clang++-19
CONFIGURE_WITH_CLANG = cmake -S . -B build/$(1) -G Ninja --log-level=WARNING \
  -DCMAKE_CXX_COMPILER=$(CLANG) -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld -DCMAKE_BUILD_TYPE=None
BUILD_QUIETLY = cmake --build build/$(1) --parallel "$$(nproc)" --target $(2) -- --quiet
ENGINE_TESTS := Concurrency|Transfer|Workers|^Load[.]|EverySink|EverySource.*Thread|^Checksums|^Shards[.]|Device

.PHONY: test-sanitizers fuzz build-fuzz build-address build-thread clang
test: test-sanitizers

test-sanitizers: build-address build-thread
	$(call RUN_CXX_TESTS,build/address)
	$(BIN)/python fuzz/run.py replay --program build/address/bin/tensorkeep_fuzz
	$(call RUN_CXX_TESTS,build/thread,-R '$(ENGINE_TESTS)')

build-address: clang
	@$(call CONFIGURE_WITH_CLANG,address) -DTENSORKEEP_SANITIZE=address,undefined -DTENSORKEEP_TESTS=ON
	@$(call BUILD_QUIETLY,address,tensorkeep_tests tensorkeep_fuzz)

build-thread: clang
	@$(call CONFIGURE_WITH_CLANG,thread) -DTENSORKEEP_SANITIZE=thread -DTENSORKEEP_TESTS=ON
	@$(call BUILD_QUIETLY,thread,tensorkeep_tests)

fuzz: build build-fuzz
	$(BIN)/python fuzz/run.py fuzz $(FUZZ_ARGS)

build-fuzz: clang
	@$(call CONFIGURE_WITH_CLANG,fuzz) -DTENSORKEEP_SANITIZE=address,undefined -DTENSORKEEP_FUZZ=ON \
	  -DCMAKE_CXX_FLAGS=-O1
	@$(call BUILD_QUIETLY,fuzz,tensorkeep_fuzz)

clang: $(VENV)/.tensorkeep-dev
	@$(INSTALL_PACKAGES) clang-19 libclang-rt-19-dev lld-19 llvm-19 libgtest-dev libgmock-dev
