"""A hash of code, which ignores its comments, docstrings and layout."""

import ast

from papergraft.harness.bundle import digest


def meaning(file):
    if file.suffix != ".py":
        return file.read_text()
    tree = ast.parse(file.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    # Pythons differ in how they write quotes and brackets.
    return "".join(letter for letter in ast.unparse(tree) if letter not in "'\"\\() ")


def code_digest(files):
    return digest(sorted(map(meaning, files)))[:12]
