"""SQL lives in .sql files, each statement under a line `-- name: NAME`."""

import os
import re


def text_beside(module_file: str, name: str) -> str:
    # importlib.resources would take longer to import than the whole store.
    with open(os.path.join(os.path.dirname(module_file), name), encoding="utf-8") as file:
        return file.read()


def named_statements(text: str) -> dict[str, str]:
    _, *parts = re.split(r"(?m)^-- name: (\w+)\n", text)
    return {
        name: re.sub(r"(?m)^ *--.*\n", "", body).strip().removesuffix(";")
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    }
