"""The system calls that a sandbox is denied, as a filter that bubblewrap loads."""

import errno
import platform
import socket
import struct
from functools import cache

from papergraft.errors import SetupError

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

_FOR_PROGRAMS = ("fork", "vfork", "socket")
_CONTAINED = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6)  # By the network namespace.
_NEW_NAMESPACES = 0x7E020000

# Numbers on x86_64 and aarch64.
_SOCKET = (41, 198)
_DENIED = {
    # One process only, which makes the per-process memory limit a total.
    "fork": (57, None),
    "vfork": (58, None),
    # Some address families, such as vsock, ignore network namespaces.
    "socket": _SOCKET,
    "io_uring_setup": (425, 425),
    # Memory that RLIMIT_AS does not count.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "mq_open": (240, 180),
    # The launcher's kernel keyring is inherited.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # Sandboxes never nest, and never reach into another process or the kernel.
    "unshare": (272, 97),
    "setns": (308, 268),
    "mount": (165, 40),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
    "syslog": (103, 116),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
}
_CLONE, _CLONE3, _CLONE_THREAD, _X32 = (56, 220), 435, 0x10000, 0x40000000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_BITS, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _KILL, _ERRNO = 0x7FFF0000, 0x80000000, 0x00050000


@cache
def seccomp_filter(threads: bool, programs: bool = False) -> bytes:
    """A classic BPF program. Each instruction is: code, skip if true, skip if false, operand."""
    if platform.machine() not in _ARCHITECTURES:
        raise SetupError("The sandbox needs Linux on x86_64 or aarch64. Use a VM of either kind.")
    column, architecture = _ARCHITECTURES[platform.machine()]
    deny, allow = (_RETURN, 0, 0, _ERRNO | errno.EPERM), (_RETURN, 0, 0, _ALLOW)
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 1, 0, architecture),
        (_RETURN, 0, 0, _KILL),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32),
        deny,
        # A filter cannot read clone3's flags. This answer makes libc use clone.
        (_IF_EQUAL, 0, 1, _CLONE3),
        (_RETURN, 0, 0, _ERRNO | errno.ENOSYS),
    ]
    for name, numbers in _DENIED.items():
        if (number := numbers[column]) is not None and not (programs and name in _FOR_PROGRAMS):
            program += [(_IF_EQUAL, 0, 1, number), deny]
    if programs:
        families = [step for family in _CONTAINED for step in ((_IF_EQUAL, 0, 1, family), allow)]
        program += [
            (_IF_EQUAL, 0, len(families) + 2, _SOCKET[column]),
            (_LOAD, 0, 0, _FIRST_ARGUMENT),
            *families,
            deny,
        ]
    program += [
        (_IF_EQUAL, 1, 0, _CLONE[column]),
        allow,
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
        (_IF_BITS, 0, 1, _NEW_NAMESPACES),
        deny,
        (_IF_BITS, 0, 1, _CLONE_THREAD),
        allow if threads or programs else deny,
        allow if programs else deny,
    ]
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in program)
