"""An environment's calls to the simulated user and the judge."""

from collections.abc import Mapping
from contextlib import suppress

from papergraft.apis.inner import RequestRefused
from papergraft.config import ENVIRONMENT_ROLES, Config, Role
from papergraft.errors import InputError
from papergraft.harness import Json
from papergraft.helpers.masking import masked
from papergraft.sandbox.hosts.environment import EnvironmentFault
from papergraft.sandbox.hosts.harness import Model


class HelperModels:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._takes_no_schema: set[Role] = set()

    def ask(self, models: Mapping[Role, Model], body: Json) -> Json:
        """The body has a `role`, a `request`, and perhaps a `format` that the reply should have."""
        if (role := body["role"]) not in ENVIRONMENT_ROLES or role not in models:
            raise InputError(
                f"The environment asked for a {role} model. Add [models.simulator] or "
                "[models.judge] to papergraft.toml, whichever it needs."
            )
        request = {**body["request"], **getattr(self._config.models, role).request}
        if role == "judge":
            request["messages"] = masked(request["messages"], long_numbers=False)
        try:
            if "format" not in body or role in self._takes_no_schema:
                return models[role](request)
            with suppress(RequestRefused):  # Not every server takes a schema.
                return models[role]({"response_format": body["format"], **request})
            response = models[role](request)
            self._takes_no_schema.add(role)
            return response
        except RequestRefused as refusal:
            raise EnvironmentFault(f"the {role} model refused: {refusal}") from None
