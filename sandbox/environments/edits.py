"""Changes to a JSON document that can be undone: the built-in environments' form of mutation."""

from copy import deepcopy

from papergraft.harness import Json


def setting(*path: str, value: object) -> Json:
    return {"edits": [{"path": list(path), "value": value}]}


def removing(*path: str) -> Json:
    return {"edits": [{"path": list(path)}]}


def edited(document: Json, change: Json) -> tuple[Json, Json]:
    """The changed copy, and the change that undoes it. An edit with no value removes its key."""
    document, undo = deepcopy(document), []
    for edit in change["edits"]:
        *parents, key = edit["path"]
        home = document
        for parent in parents:
            home = home[parent]
        undo.append({"path": edit["path"], **({"value": home[key]} if key in home else {})})
        if "value" in edit:
            home[key] = deepcopy(edit["value"])
        else:
            del home[key]
    return document, {"edits": undo[::-1]}
