#!/usr/bin/env bash
# Unpacks Debian's packages for another architecture, with all that they depend on, into a folder.
# It needs no root, and leaves the system's own packages and architectures as they are.
#
# Usage: make_sysroot.sh ARCHITECTURE FOLDER PACKAGE...
set -euo pipefail

if (($# < 3)); then
  echo "Usage: $0 ARCHITECTURE FOLDER PACKAGE..." >&2
  exit 2
fi
if ! command -v apt-get >/dev/null; then
  echo "This needs Debian's apt. Without it, unpack the $1 builds of these into $2: ${*:3}" >&2
  exit 1
fi
architecture=$1
root=$(realpath --canonicalize-missing "$2")
shift 2

state=$(mktemp --directory)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state/lists/partial" "$state/archives/partial" "$root"
touch "$state/status"
apt=(apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
  -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
  -o "APT::Sandbox::User=$(id --user --name)")

echo "Fetching packages for $architecture: $*"
# One unreachable third-party repository should not stop it.
"${apt[@]}" update || true
"${apt[@]}" install --yes --download-only --no-install-recommends "$@"
for package in "$state"/archives/*.deb; do
  dpkg-deb --extract "$package" "$root"
done

# An absolute link would lead out of the folder, to the host's file.
find "$root" -type l -lname '/*' -print0 | while IFS= read -r -d '' link; do
  ln --symbolic --force --relative --no-target-directory "$root$(readlink "$link")" "$link"
done

# So would the paths in some CMake packages, such as Snappy's.
find "$root" -name '*.cmake' -exec sed --in-place --regexp-extended \
  "/_IMPORT_|IMPORTED_LOCATION|_import_check_/s#\"/usr#\"$root/usr#" {} +
