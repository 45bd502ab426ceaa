#!/usr/bin/env bash
# Says how to install the equivalents of the named Debian packages on a system without apt.
set -euo pipefail

table=${BASH_SOURCE[0]%/*}/package_names.txt
# In the order of the table's columns.
programs=(dnf brew pacman conda)
commands=("sudo dnf install" "brew install" "sudo pacman -S --needed" "conda install -c conda-forge")

columns=()
for column in "${!programs[@]}"; do
  if command -v "${programs[column]}" >/dev/null; then columns+=("$column"); fi
done
((${#columns[@]} > 0)) || columns=("${!programs[@]}")

lines=("" "" "" "")
unknown=""
for package in "$@"; do
  is_known=false
  while read -ra row; do
    [[ ${row[0]} == "$package" ]] || continue
    is_known=true
    for column in "${columns[@]}"; do
      [[ ${row[column + 1]} == - ]] || lines[column]+=" ${row[column + 1]}"
    done
  done <"$table"
  $is_known || unknown+=" $package"
done

heading=$'This system has no apt, so nothing is installed for you. If something is missing, run:\n'
for column in "${columns[@]}"; do
  [[ -n ${lines[column]} ]] || continue
  echo "$heading  ${commands[column]}${lines[column]}"
  heading=""
done
[[ -z $unknown ]] || echo "This also needs what Debian calls:$unknown"
