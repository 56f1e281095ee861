"""The part of a project that episodes need, packed for machines that share no disk with it."""

import base64
import io
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from papergraft.config import Config
from papergraft.errors import InputError, SetupError
from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.harness.loop import BEHAVIOUR
from papergraft.project import Project
from papergraft.sandbox.episodes import Player

MAX_BYTES = 100 * 2**20


def _identity(player: Player) -> str:
    return digest([version("papergraft"), BEHAVIOUR, player.portable_identity()])


def name_of(project: Project, player: Player) -> str:
    return digest([_identity(player), project.config.model_dump(mode="json")])


def pack(project: Project, player: Player) -> Json:
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", dereference=True) as archive:
        for name, path in player.files().items():
            archive.add(path, name)
            if data.tell() > MAX_BYTES:
                raise InputError(
                    f"With {name}, the project's files are over {MAX_BYTES >> 20} MB. Put large "
                    "ones on each worker, and name them in mounts."
                )
    config = project.config.model_dump(mode="json", exclude_unset=True)
    return {
        "files": base64.b64encode(data.getvalue()).decode(),
        "config": config,
        "identity": _identity(player),
    }


class Unpacked:
    """Its folder lasts as long as it does."""

    def __init__(self, package: Json) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="papergraft-")
        with tarfile.open(fileobj=io.BytesIO(base64.b64decode(package["files"]))) as archive:
            archive.extractall(self._folder.name, filter="data")
        self.project = Project(Path(self._folder.name), Config.model_validate(package["config"]))
        self.player = Player(self.project)
        if _identity(self.player) != package["identity"]:
            raise SetupError(
                "Its Papergraft, or the packages of [environment] python, differ from the "
                "coordinator's. Install the same versions."
            )
