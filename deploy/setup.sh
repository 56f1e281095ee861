#!/bin/sh
# Installs what a checkout needs on a fresh Linux machine. Safe to run again.
# Any arguments are further system programs to install.
set -eu
cd "$(dirname "$0")/.."

need() {
    command -v "$1" >/dev/null && return
    install_package "$2" ${3:+"$3"}
}

install_package() {
    echo "Installing the system package $1"
    [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
    if command -v apt-get >/dev/null; then
        $sudo apt-get update -qq && $sudo apt-get install -y -qq "$@"
    elif command -v dnf >/dev/null; then
        $sudo dnf install -y -q "$1"
    elif command -v pacman >/dev/null; then
        $sudo pacman -S --noconfirm "$1"
    else
        echo "Install $1 with your package manager, then run this again." >&2
        exit 1
    fi
}

if [ "$(uname)" != Linux ]; then
    echo "make needs Linux. docs/guide/install.md says what works elsewhere." >&2
    exit 1
fi
need git git
# The local models' server needs OpenMP's library, which slim systems lack.
if ! PATH="$PATH:/sbin" ldconfig -p | grep -q libgomp.so.1; then
    if command -v apt-get >/dev/null; then install_package libgomp1; else install_package libgomp; fi
fi
need bwrap bubblewrap
# Debian's Chromium recommends a printing service and a network daemon.
for extra in "$@"; do need "$extra" "$extra" --no-install-recommends; done

# A private uv, since an older one would ignore exclude-dependencies and install 5 GB more.
UV_VERSION=0.13.15
PATH="$PWD/.tools/bin:$PATH"
if [ "$(uv --version 2>/dev/null | cut -d' ' -f2)" != "$UV_VERSION" ]; then
    echo "Installing uv $UV_VERSION into .tools"
    if python3 -m pip --version >/dev/null 2>&1; then
        python3 -m pip install --quiet --upgrade --target .tools "uv==$UV_VERSION"
    else
        need curl curl
        curl -LsSf "https://astral.sh/uv/$UV_VERSION/install.sh" |
            UV_UNMANAGED_INSTALL="$PWD/.tools/bin" sh
    fi
fi

[ -d .venv ] || echo "Installing the Python packages in uv.lock into .venv (1.3 GB)"
uv sync --locked --quiet
