#!/usr/bin/env bash
# Unpacks Debian 12's sources of the libraries that tensorkeep uses, with Debian's security patches,
# into one subfolder each of the given folder. It needs Debian and dpkg-dev, but not root: apt keeps
# its state in that folder, and uses the mirrors that the machine is set up with.
set -euo pipefail

release=bookworm
packages=(cli11 curl fmtlib googletest hdf5 highway libaec libdeflate libisal libzstd lz4
  mingw-w64 nlohmann-json3 openssl pugixml simdjson snappy zlib)
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

if ! grep -qsx ID=debian /etc/os-release; then
  echo "error: only Debian can download the sources. Run $0 in a Debian container." >&2
  exit 1
fi

folder=$(realpath -m "${1:?usage: $0 FOLDER}")
state=$folder/.apt
rm -rf "$state"
mkdir -p "$state"/{lists/partial,cache,parts,archives}

own_release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# shellcheck disable=SC2016 # apt expands these
apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' | sort -u |
  while read -r mirror suite; do
    if [[ $suite == "$own_release" || $suite == "$own_release-security" ]]; then
      echo "deb-src [signed-by=$keyring] $mirror $release${suite#"$own_release"} main"
    fi
  done >"$state/sources.list"

apt=(apt-get -qq -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Cache=$state/cache"
  -o "Dir::Etc::SourceParts=$state/parts" -o "Dir::State::Lists=$state/lists"
  -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update --error-on=any
cd "$state/archives"
"${apt[@]}" source --download-only --only-source "${packages[@]}" >/dev/null

for package in "${packages[@]}"; do
  rm -rf "${folder:?}/$package"
  # apt has checked the files against Debian's signed index.
  dpkg-source -q --no-check --no-copy --extract "$package"_*.dsc "$folder/$package" >/dev/null
done
# Of this large one, only the licence is used.
find "$folder/mingw-w64" -mindepth 1 -maxdepth 1 ! -name debian -exec rm -rf {} +
# Debian's copyright files cite these instead of repeating them.
cp -rLT /usr/share/common-licenses "$folder/common-licenses"
rm -rf "$state"
