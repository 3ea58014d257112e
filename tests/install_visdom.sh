#!/bin/sh
# Usage: install_visdom.sh FOLDER FALLBACK_PYTHON
# Makes an environment with a Visdom server: 0.3 if Python 3.12 or newer is found, else 0.2.4.
# VISDOM=0.2.4 asks for the old one.
set -eu
folder=$1
install="$folder/bin/python -m pip install --quiet --disable-pip-version-check"
# One test imports rllog there, beside the official client.
for_rllog=lazy-loader

if [ "${VISDOM:-}" != 0.2.4 ]; then
    for python in python3.12 python3.13 "$2" "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[2-9]*/bin/python; do
        # A pyenv shim can be on the PATH and still not run.
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then
            "$python" -m venv --clear "$folder"
            exec $install "visdom>=0.3,<0.4" $for_rllog
        fi
    done
fi
"$2" -m venv --clear "$folder"
$install "setuptools<81" wheel
$install --no-build-isolation visdom==0.2.4 "tornado<6.6" $for_rllog
