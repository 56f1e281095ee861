#!/bin/sh
# Installs what a checkout needs on a fresh Linux machine. Safe to run again.
# Any arguments are further system programs to install.
set -eu
cd "$(dirname "$0")/.."

need() {
    command -v "$1" >/dev/null && return
    echo "Installing the system package $2"
    [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
    if command -v apt-get >/dev/null; then
        $sudo apt-get update -qq && $sudo apt-get install -y -qq ${3:-} "$2"
    elif command -v dnf >/dev/null; then
        $sudo dnf install -y -q "$2"
    elif command -v pacman >/dev/null; then
        $sudo pacman -S --noconfirm "$2"
    else
        echo "Install $2 with your package manager, then run this again." >&2
        exit 1
    fi
}

need git git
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
