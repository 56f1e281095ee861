"""What a user's own code is given of this machine: its files, its runtime and its variables."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from papergraft.config import Access
from papergraft.errors import InputError
from papergraft.harness.bundle import digest
from papergraft.project import Project
from papergraft.sandbox.isolation.spec import Interpreter, system_folders

_UNREAD = ("__pycache__", ".git")  # These change when a folder is merely used.
_KEYS_FILE = re.compile(r".*\.env|\.env\.(?!example|sample|template|dist).+|\.envrc")
_PROBE = (
    "import json, sys as s; "
    "print(json.dumps([s.executable, s.version_info[:2], s.prefix, s.base_prefix, s.path]))"
)


@dataclass(frozen=True)
class Runtime:
    """A program, with the folders and links that it needs, at their own paths."""

    program: Path
    mounts: dict[str, Path]
    links: dict[str, Path] = field(default_factory=dict)
    packages: tuple[Path, ...] = ()
    version: tuple[int, ...] = ()

    @property
    def interpreter(self) -> Interpreter:
        return Interpreter(self.program.resolve(), self.packages)


def project_files(project: Project, section: str, names: Iterable[str]) -> dict[str, Path]:
    """By their paths within the project."""
    files, root = {}, project.root
    for name in sorted(map(os.path.normpath, names)):
        if name.split("/")[0] in ("", ".", "..", ".papergraft", ".git"):
            raise InputError(f"[{section}] names {name}. Name files or folders inside the project.")
        files[name] = project.source(root / name)
        if not files[name].exists():
            raise InputError(f"[{section}] names {name}, which is not in {root}.")
        refuse_keys(section, [files[name], *files[name].rglob("*.env*")])
    return files


def named_files(project: Project, command: Iterable[str]) -> list[str]:
    """The arguments that are files of the project."""
    root = project.root
    paths = (Path(os.path.abspath(root / word)) for word in command)
    inside = (path for path in paths if path.is_relative_to(root) and not os.path.isdir(path))
    return [str(path.relative_to(root)) for path in inside if os.path.isfile(project.source(path))]


def command_files(project: Project, section: str, command: list[str]) -> list[str]:
    """The same, but for a program in a Python environment, which comes with its runtime."""
    is_installed = bool(find_runtime(project.root, section, command[0]).packages)
    return named_files(project, command[1:] if is_installed else command)


def declared_mounts(root: Path, section: str, names: Iterable[str]) -> dict[str, Path]:
    paths = [Path(os.path.abspath(root / Path(name).expanduser())) for name in names]
    for path in paths:
        if not path.exists():
            raise InputError(f"[{section}] mounts names {path}, which is missing. Fix it.")
        if _too_wide(path, root) or path.resolve().is_relative_to(root / ".papergraft"):
            raise InputError(
                f"[{section}] mounts names {path}, which holds your project or home folder. "
                "Name only the folders that are needed."
            )
        refuse_keys(section, [path, *path.glob("*.env*")])
    return {str(path): path for path in paths}


def refuse_keys(section: str, paths: Iterable[Path]) -> None:
    """A module can steer what an agent reads, so a file of keys must stay outside."""
    for path in paths:
        if _KEYS_FILE.fullmatch(path.name) and path.is_file():
            raise InputError(
                f"[{section}] would put {path} in the sandbox, with any keys in it. Leave it out. "
                "Export each variable that is needed, and name it in pass_env. The model's own key "
                "is never needed there."
            )


def passed_variables(config: Access, section: str) -> dict[str, str]:
    if missing := [name for name in config.pass_env if name not in os.environ]:
        raise InputError(f"[{section}] pass_env names {missing[0]}, which is not set. Export it.")
    return {name: os.environ[name] for name in config.pass_env}


def content_hashes(files: dict[str, Path]) -> dict[str, str]:
    hashes = {}
    for name, top in files.items():
        for path in [top, *top.rglob("*")]:
            if path.is_file() and "__pycache__" not in path.parts:
                with path.open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
                hashes[f"{name}/{path.relative_to(top)}"] = content
    return hashes


def installed(folders: Iterable[Path]) -> list[str]:
    """The name and version of each of a Python's packages."""
    return sorted(path.name for folder in folders for path in folder.glob("*.dist-info"))


def surroundings(root: Path, section: str, config: Access, runtimes: Iterable[Runtime]) -> str:
    """A hash of the mounts, programs, packages and variables that a user's code is lent.

    It reads no file's content, so that it stays quick however much data there is.
    """
    paths = set(declared_mounts(root, section, config.mounts).values())
    for runtime in runtimes:
        paths |= {runtime.program, *(runtime.packages or runtime.mounts.values())}
    stamps = hashlib.sha256()
    for top in sorted(paths):
        if paths.isdisjoint(top.parents):
            for stamp in _stamps(str(top)):
                stamps.update(os.fsencode(stamp))
    passed = [(passed_variables(config, section) | config.env)[name] for name in config.pass_env]
    # A slow hash, so that a stored key is no quick way to try out guesses at a secret.
    secret = hashlib.scrypt(digest(passed).encode(), salt=b"", n=2**14, r=8, p=1) if passed else b""
    return digest([stamps.hexdigest(), secret.hex()])


def _stamps(top: str) -> Iterator[str]:
    paths = [] if os.path.isdir(top) else [top]
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if name not in _UNREAD)
        paths += [f"{folder}/{name}" for name in sorted(names)]
        yield from (f"{name}>{os.readlink(f'{folder}/{name}')}" for name in _links(folder, folders))
    for path in paths:
        with suppress(OSError):  # A broken link, or a file that has just gone.
            found = os.stat(path)
            # Copying can keep a file's own time, but not this one. A new hard link changes it too.
            changed = found.st_ctime_ns if found.st_nlink == 1 else found.st_ino
            yield f"{path}:{found.st_size}:{found.st_mtime_ns}:{changed}\n"


def _links(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if os.path.islink(f"{folder}/{name}")]


@cache
def find_runtime(root: Path, section: str, name: str) -> Runtime:
    """The program that a shell in the project would run by this name."""
    typed = os.path.abspath(root / Path(name).expanduser()) if "/" in name else name
    if not (found := shutil.which(typed)):
        raise InputError(
            f"[{section}] names the program {name}, which is missing or not executable. Fix its "
            "path, or install it."
        )
    program = Path(os.path.abspath(found))
    if program.name.startswith("python"):
        return _python(program, root)
    real = program.resolve()
    for script in (real, program):  # Its first line names its Python by where that really is.
        if (script.parent.parent / "pyvenv.cfg").is_file():
            python = _python(script.with_name("python"), root)
            return Runtime(script, python.mounts, python.links, python.packages)
    beside = [real.parents[1] / "lib"] if real.parent.name == "bin" else []
    return _runtime(program, [real, *beside], root)


def _python(program: Path, root: Path) -> Runtime:
    """Ask the interpreter, as only it knows its packages' folders and what a shim stands for."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run([program, "-c", _PROBE], cwd=root, env=clean, capture_output=True)
    try:
        executable, version, prefix, base, path = json.loads(done.stdout.splitlines()[-1])
    except (ValueError, IndexError):
        said = done.stderr.decode(errors="replace").strip()[-300:]
        raise InputError(f"{program} does not run: {said}\nName a Python that does.") from None
    packages = [Path(entry) for entry in path if os.path.isabs(entry) and os.path.isdir(entry)]
    packages = [folder for folder in packages if not _too_wide(folder, root)]
    for folder in packages:
        if folder.name == "site-packages" and os.access(folder, os.W_OK):
            _compile(executable, folder, "cpython-{}{}".format(*version))
    real = Path(executable).resolve()
    prefixes = [p for p in (Path(prefix), Path(base), real.parents[1]) if not _is_system(p)]
    runtime = _runtime(Path(executable), [real, *prefixes], root, packages)
    return Runtime(runtime.program, runtime.mounts, runtime.links, tuple(packages), tuple(version))


@cache
def _compile(python: str, folder: Path, tag: str) -> None:
    """uv installs no bytecode and a sandbox can save none, so each episode would compile it all."""
    missing = [
        os.fsencode(f"{parent}/{name}")
        for parent, _, names in os.walk(folder)
        for name in names
        if name.endswith(".py")
        and not os.path.exists(f"{parent}/__pycache__/{name.removesuffix('py')}{tag}.pyc")
    ]
    if missing:
        # Checked by content, as an edit can keep a file's size and time.
        command = [python, "-I", "-m", "compileall", "--invalidation-mode=checked-hash", "-i", "-"]
        subprocess.run(command, input=b"\n".join(missing), capture_output=True)


def _runtime(program: Path, needed: list[Path], root: Path, always: Iterable[Path] = ()) -> Runtime:
    def reached(path: Path, folders: Iterable[Path]) -> bool:
        return any(path.is_relative_to(folder) for folder in folders)

    wanted = [path for path in needed if path.exists() and not _too_wide(path, root)]
    # Package folders are named even inside a system folder, where they are otherwise hidden.
    mounts = [*(path for path in wanted if not reached(path, system_folders())), *always]
    mounts = [path for path in mounts if not reached(path.parent, mounts)]
    links, hop = {}, program
    while hop != hop.resolve():
        if not reached(hop, [*mounts, *system_folders()]):
            links[str(hop)] = hop.resolve()
        hop = (
            Path(os.path.abspath(hop.parent / hop.readlink()))
            if hop.is_symlink()
            else hop.resolve()
        )
    return Runtime(program, {str(path): path for path in mounts}, links)


def _is_system(prefix: Path) -> bool:
    return str(prefix) in ("/", "/usr", "/usr/local")


def _too_wide(path: Path, root: Path) -> bool:
    return any(kept.is_relative_to(path.resolve()) for kept in (root, Path.home()))
