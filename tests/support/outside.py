"""Other people's programs, each installed apart and kept between runs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from platformdirs import user_cache_path
from uv import find_uv_bin

PACKAGES = {
    "inspect": ("inspect-ai==0.3.299", "openai==3.76.1"),
    "harbor": ("harbor==0.26.0",),
    "mini": ("mini-swe-agent==2.4.6", "pytest"),
    "openai": ("openai==3.76.1",),
    "agents": ("openai-agents==0.30.0",),
    "langgraph": ("langgraph==1.3.6", "langchain-openai==1.8.11", "langchain==1.7.1"),
}
PROMPTFOO = "promptfoo@0.121.20"  # The last for Node 20.


def programs_of(name):
    """The folder that holds its programs."""
    home = user_cache_path(f"papergraft/tests/{name}", ensure_exists=True)
    home.chmod(0o755)  # Under root, a sandbox runs as nobody.
    if not (home / "done").exists():
        _with_npm(home) if name == "promptfoo" else _with_uv(home, name)
        (home / "done").touch()
    return home / ("node_modules/.bin" if name == "promptfoo" else "bin")


def _with_uv(home, name):
    uv, python = [find_uv_bin(), "--no-config", "-q"], sys.executable
    if name == "harbor" and sys.version_info < (3, 12):
        newer = [
            *Path.home().glob(".pyenv/versions/3.1[23]*/bin/python"),
            shutil.which("python3.12"),
        ]
        python = newer[0] or pytest.skip("Harbor needs Python 3.12")
    subprocess.run([*uv, "venv", "--allow-existing", "-p", python, home], check=True)
    install = ["pip", "install", "--compile-bytecode", "-p", home / "bin/python"]
    subprocess.run([*uv, *install, *PACKAGES[name]], check=True)


def _with_npm(home):
    """Its optional packages are large. Only its database's is needed."""
    install = ["npm", "install", "--omit=optional", "--prefix", home]
    subprocess.run([*install, PROMPTFOO], check=True)
    version = json.loads((home / "node_modules/libsql/package.json").read_bytes())["version"]
    subprocess.run([*install, "--no-save", f"@libsql/linux-x64-gnu@{version}"], check=True)
