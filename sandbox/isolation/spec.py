"""What a sandbox can see and use, as a bubblewrap command line."""

import compileall
import json
import os
import shutil
import site
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

import papergraft
from papergraft.errors import SetupError

CODE = "/opt/papergraft"
SCRATCH_BYTES = 32 * 2**20
REMEDY = "docs/concepts/sandbox.md has the steps for Ubuntu 24.04, Docker, Kubernetes and macOS."

# Collecting garbage during imports, and `-m`, would each slow every episode.
_BOOT = "import gc; gc.disable(); from papergraft.sandbox.guests.boot import main; main()"
_PACKAGE = Path(papergraft.__file__).parent
_FOR_MODULES = ("__init__.py", "harness", "sandbox/__init__.py", "sandbox/guests")


_FOR_OWN_CODE = (
    *("/sbin", "/usr/sbin", "/usr/share", "/usr/local/lib", "/usr/local/share"),
    *("/etc/passwd", "/etc/group", "/etc/hosts", "/etc/nsswitch.conf", "/etc/resolv.conf"),
    *("/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/pki/tls/certs", "/etc/pki/ca-trust"),
)


@dataclass(frozen=True)
class Interpreter:
    """Another Python. `path` is its packages' folders, which must be among the mounts."""

    executable: Path
    path: tuple[Path, ...]


@dataclass(frozen=True)
class SandboxSpec:
    """One kind of sandbox.

    Modules get the standard library, the harness, and one thread. With `reviewed`, which is for
    stages and environments, installed packages and threads are added. With `programs`, which is
    for a user's command, it gets the system's programs, new processes and a private loopback.
    `own` is for code that the user wrote or installed: it adds what language runtimes expect.
    """

    guest: str  # A module in sandbox/guests.
    memory_mb: int
    reviewed: bool = False
    programs: bool = False
    message_bytes: int = 16 * 2**20
    mounts: Mapping[str, Path] = field(default_factory=dict)  # Read-only, by path inside.
    hidden: tuple[Path, ...] = ()  # Kept out even if they lie under a system folder.
    own: bool = False
    network: bool = False
    python: Interpreter | None = None  # Runs the guest, with its packages in place of ours.
    links: Mapping[str, Path] = field(default_factory=dict)
    emptied: tuple[Path, ...] = ()  # Made empty and writable, beneath any mounts inside them.
    long_lived: bool = False  # Otherwise it dies with the thread that starts it.

    def command(self, channel: int, seccomp: int) -> list[str]:
        program = shutil.which("bwrap")
        if program is None:
            raise SetupError(
                "Papergraft runs modules only in a bubblewrap sandbox, and bwrap is not on PATH. "
                f"Install it, for example with `apt install bubblewrap`. {REMEDY}"
            )
        _compile_package()
        command = [program, "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        command += [f"--unshare-{kind}" for kind in ("pid", "ipc", "uts", "cgroup-try")]
        command += [] if self.network else ["--unshare-net"]
        if os.geteuid() == 0:
            # Root in a user namespace is still root to the kernel, and ignores process limits.
            # The guest uses these two capabilities to become a real unprivileged user.
            command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
        else:
            command += ["--unshare-user"]
        command += ["--hostname", "sandbox", "--dev", "/dev", *self._scratch("/tmp")]
        # Other sandboxes have no /proc, so no process's environment or memory can be read.
        command += ["--proc", "/proc", *self._scratch("/dev/shm")] if self.own else []
        command += self._mount_arguments()
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp"]
        command += ["--seccomp", str(seccomp)]
        for name, value in self._variables().items():
            command += ["--setenv", name, value]
        start = {"guest": self.guest, "channel": channel, "memory_mb": self.memory_mb}
        boot = ["-c", _BOOT, json.dumps({**start, "own": self.own})]
        return [*command, str(self._executable), "-S", "-s", "-P", "-B", "-X", "utf8", *boot]

    @property
    def _executable(self) -> Path:
        return self.python.executable if self.python else _python()

    @property
    def _sites(self) -> dict[str, Path]:
        folders = site_folders() if self.reviewed and not self.python else ()
        return {f"/opt/site/{n}": folder for n, folder in enumerate(folders)}

    def _scratch(self, inside: str) -> list[str]:
        size = SCRATCH_BYTES * (8 if self.own else 1)
        return ["--size", str(size), "--perms", "1777", "--tmpfs", inside]

    def _mount_arguments(self) -> list[str]:
        arguments = [*_system_arguments(self.programs, self.own, self.hidden)]
        # In a checkout some of these are links that lead out of the package.
        parts = [p.name for p in _PACKAGE.iterdir()] if self.reviewed else _FOR_MODULES
        parts = [*parts, "apis"] if self.programs else parts
        mounts = {f"{CODE}/papergraft/{part}": _PACKAGE / part for part in parts}
        made = {
            **{at: ["--symlink", str(target), at] for at, target in self.links.items()},
            **{
                at: ["--ro-bind", _resolved(source), at]
                for at, source in {**mounts, **self._sites, **self.mounts}.items()
            },
            **{str(folder): self._scratch(str(folder)) for folder in self.emptied},
        }
        for inside in sorted(made):  # A folder, before what is inside it.
            arguments += [*_parents(inside), *made[inside]]
        return arguments

    def _variables(self) -> dict[str, str]:
        sites = map(str, self.python.path) if self.python else self._sites
        pools = ("OMP", "OPENBLAS", "MKL", "RAYON")
        return {
            "HOME": "/tmp",
            "PYTHONPATH": ":".join([CODE, *sites]),
            "PYTHONHASHSEED": "0",
            # Relocatable Pythons find their library through /proc, which is not there.
            "LD_ORIGIN_PATH": str(self._executable.parent),
            "MALLOC_ARENA_MAX": "2",
            **{f"{pool}_NUM_THREADS": "1" for pool in pools},
        }


@cache
def system_folders(programs: bool = True, own: bool = True) -> list[Path]:
    """What a sandbox has without asking."""
    extra = [*(_programs() if programs else ()), *map(Path, _FOR_OWN_CODE if own else ())]
    return [*_runtime(), *filter(Path.exists, extra)]


@cache
def _system_arguments(programs: bool, own: bool, hidden: tuple[Path, ...]) -> list[str]:
    arguments = []
    folders = system_folders(programs, own)
    for folder in folders:
        # Where /lib is a link to /usr/lib, a link is quicker to make than a second mount.
        linked = folder.parent == Path("/") and folder.is_symlink() and folder.resolve() in folders
        link = ["--symlink", str(folder.resolve()), str(folder)]
        bind = [*_parents(str(folder)), "--ro-bind", _resolved(folder), str(folder)]
        arguments += link if linked else bind
    masked: list[Path] = []
    base_sites = map(Path, site.getsitepackages([sys.base_prefix]))
    for folder in sorted({*site_folders(), *base_sites, *hidden, _PACKAGE}):
        for mount in folders:
            if folder.resolve().is_relative_to(mount.resolve()) and folder.is_dir():
                inside = mount / folder.resolve().relative_to(mount.resolve())
                if not any(inside.is_relative_to(other) for other in masked):
                    masked.append(inside)
                    arguments += ["--tmpfs", str(inside), "--remount-ro", str(inside)]
    return arguments


@lru_cache
def _parents(inside: str) -> list[str]:
    # bubblewrap would make missing parents private to root, and the guest is not root.
    return [a for parent in reversed(Path(inside).parents[:-1]) for a in ("--dir", str(parent))]


@lru_cache
def _resolved(source: Path) -> str:
    return str(source.resolve())


@cache
def _compile_package() -> None:
    """A sandbox cannot save bytecode, so without this each one would compile our code again."""
    for folder in (_PACKAGE, *filter(Path.is_symlink, _PACKAGE.iterdir())):
        compileall.compile_dir(folder, quiet=2)


@cache
def _python() -> Path:
    """The interpreter itself, not a virtual environment's link to it or copy of it."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


@cache
def _runtime() -> list[Path]:
    """The system's libraries and Python's. Not all of /usr, where projects often live."""
    system = map(Path, ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"))
    python = [_python(), _python().parents[1] / "lib", Path(sysconfig.get_path("stdlib")).resolve()]
    wanted = sorted({path for path in (*system, *python) if path.exists()})
    return [path for path in wanted if not any(other in path.parents for other in wanted)]


def _programs() -> list[Path]:
    system = ("/bin", "/usr/bin", "/usr/local/bin", "/usr/libexec", "/etc/alternatives")
    return [*map(Path, system), _python().parent]


@cache
def site_folders() -> list[Path]:
    in_use = (Path(path) for path in sys.path if path.endswith(("site-packages", "dist-packages")))
    return [folder for folder in dict.fromkeys(in_use) if folder.is_dir()]
