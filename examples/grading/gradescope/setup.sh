#!/usr/bin/env bash
# Gradescope runs this once, to build its image. Its Python may be older than 3.11, so uv supplies one.
set -euo pipefail
root=${AUTOGRADER:-/autograder}
apt-get update
apt-get install -y python3-venv
# uv gets an environment of its own: from Ubuntu 23.04 on, pip refuses to install into the system's Python.
python3 -m venv "$root/uv"
"$root/uv/bin/pip" install uv
"$root/uv/bin/uv" venv --python 3.12 "$root/venv"
wheels=("$root"/source/dp_solver-*.whl)
"$root/uv/bin/uv" pip install --python "$root/venv" "${wheels[0]}[gym]"
"$root/venv/bin/dp-solver" warm-up
