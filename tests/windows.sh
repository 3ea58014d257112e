#!/bin/sh
# Windows Python under Wine, in .windows/. `install` sets it up; other arguments go to that Python.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
home=$root/.windows
export WINEPREFIX="$home/wine" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree=;mshtml=;winemenubuilder.exe="

has() { command -v "$1" >/dev/null; }

from_debian() {
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root apt-get install -y -qq --no-install-recommends "$@"
}

install() {
    has wine || from_debian wine wine64
    has micromamba || from_debian micromamba || {
        echo "Windows Python comes from conda-forge. Put micromamba on PATH, and try again." >&2
        exit 1
    }
    rm -rf "$home"
    micromamba create --yes --quiet --prefix "$home/python" --platform win-64 \
        --override-channels --channel conda-forge python=3.11
    "${PYTHON:-python3}" -m venv "$home/pip" || {
        from_debian python3-venv && python3 -m venv "$home/pip"
    }

    packages=$home/python/Lib/site-packages
    # pip judges markers by the host, so what only Windows needs is named here. Later builds of
    # pydantic need a library that Wine 8 lacks, and NumPy 2 was not tried on it.
    "$home/pip/bin/python" -m pip install --quiet --disable-pip-version-check \
        --target "$packages" --platform win_amd64 --python-version 3.11 \
        --only-binary=:all: --no-compile "$root" pywin32 colorama "numpy<2" "pydantic<2.7.2" \
        pytest pytest-timeout hypothesis
    # The installed metadata stays, for its entry points. The code is the working tree's.
    rm -r "$packages/rllog" "$packages/hydra_plugins"
    echo ../../../.. >"$packages/rllog.pth"
    wine winecfg -v win10 </dev/null 2>&1 | cat
}

if [ "${1-}" = install ]; then
    install
    exit
fi
# Without cached bytecode each of the tests' many processes takes seconds to start.
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX='C:\pycache'
# Python fails to start under Wine unless its output is a pipe, which would hide its exit status.
status=$(mktemp)
trap 'rm -f "$status"' EXIT
{ wine "$home/python/python.exe" "$@" </dev/null 2>&1 && echo 0 >"$status" || echo $? >"$status"; } | cat
exit "$(cat "$status")"
