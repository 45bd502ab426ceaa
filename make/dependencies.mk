# make dependencies-windows, dependencies-macos, dependencies-manylinux
#     a toolchain, and static builds of the libraries for it in build/ports/SYSTEM/prefix
#
# TOOLCHAIN_windows, TOOLCHAIN_macos and TOOLCHAIN_manylinux are what to configure CMake with then.
.PHONY: dependencies-windows dependencies-macos dependencies-manylinux

PORTS := build/ports
DEPENDENCY_SOURCES := $(PORTS)/sources
DEPENDENCY_RECIPE := $(wildcard cmake/static_dependencies/*)
ZIG_FOLDER := $(PORTS)/macos/zig
MANYLINUX_TOOLS := $(PORTS)/manylinux/tools

NEED_MICROMAMBA = $(if $(CONDA),,$(error Install micromamba))
CONDA_CREATE = $(CONDA) create --quiet --yes --override-channels --channel conda-forge

TOOLCHAIN_FOR = -DCMAKE_TOOLCHAIN_FILE=$(abspath cmake/toolchains/$(1).cmake) \
  -DCMAKE_PREFIX_PATH=$(abspath $(PORTS)/$(1)/prefix)
TOOLCHAIN_windows := $(call TOOLCHAIN_FOR,windows)
TOOLCHAIN_macos := $(call TOOLCHAIN_FOR,macos) -DZIG=$(abspath $(ZIG_FOLDER))/ziglang/zig
TOOLCHAIN_manylinux := $(call TOOLCHAIN_FOR,manylinux) -DTOOLS=$(abspath $(MANYLINUX_TOOLS))

DEPENDENCY_OPTIONS_windows := -DWITH_GOOGLETEST=ON

dependencies-windows dependencies-macos dependencies-manylinux: dependencies-%: $(PORTS)/%/prefix/.installed

$(PORTS)/%/prefix/.installed: $(DEPENDENCY_RECIPE) $(DEPENDENCY_SOURCES)/.unpacked $(PORTS)/%/.toolchain | build-tools
	@echo "Building the libraries that tensorkeep needs, for $*."
	@cmake -S cmake/static_dependencies -B $(PORTS)/$*/dependencies -G Ninja --log-level=ERROR \
	  -Wno-author $(TOOLCHAIN_$*) $(DEPENDENCY_OPTIONS_$*) \
	  -DSOURCES=$(abspath $(DEPENDENCY_SOURCES)) -DCMAKE_INSTALL_PREFIX=$(abspath $(@D))
	@cmake --build $(PORTS)/$*/dependencies --target install -- --quiet -k 0
	@touch $@

$(DEPENDENCY_SOURCES)/.unpacked: scripts/download_sources.sh
	@$(INSTALL_PACKAGES) dpkg-dev debian-archive-keyring
	$< $(@D)
	@touch $@

$(PORTS)/windows/.toolchain:
	@$(INSTALL_PACKAGES) g++-mingw-w64-x86-64-posix nasm
	@mkdir -p $(@D) && touch $@

$(PORTS)/macos/.toolchain: requirements/zig.txt | build-tools
	$(PIP) --upgrade --target $(ZIG_FOLDER) -r $<
	@touch $@

# libstdc++ 7 has exactly the symbols that manylinux_2_28 allows. conda-forge's GCC would make every
# program search its own folder for libraries.
$(PORTS)/manylinux/.toolchain:
	@$(NEED_MICROMAMBA)
	@$(INSTALL_PACKAGES) nasm perl
	$(CONDA_CREATE) --prefix $(abspath $(MANYLINUX_TOOLS))/gcc gxx_impl_linux-64=12 sysroot_linux-64=2.28
	$(CONDA_CREATE) --prefix $(abspath $(MANYLINUX_TOOLS))/oldest libstdcxx-ng=7 libgcc-ng=7
	sed -i 's/%{!static:-rpath [^}]*}//' $(MANYLINUX_TOOLS)/gcc/lib/gcc/*/*/specs
	@touch $@
