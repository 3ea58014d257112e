#!/bin/sh
# Usage: install_seaweedfs.sh FOLDER
# Installs the S3 server that the tests of buckets run against. Without micromamba they are
# skipped, which is an error in CI.
set -eu
if [ -x "$1/bin/weed" ]; then
    exit
fi
if ! command -v micromamba >/dev/null; then
    echo "The tests of buckets need micromamba, to install SeaweedFS." >&2
    exec test -z "${CI:-}"
fi
rm -rf "$1"
exec micromamba create --quiet --yes --prefix "$PWD/$1" --override-channels --channel conda-forge seaweedfs
