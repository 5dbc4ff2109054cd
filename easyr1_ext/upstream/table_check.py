"""Checks verl's rows of the patch table on the driver, without initializing CUDA there.

Checking a row imports its module. verl's vLLM server takes seconds to import, and brings in kernels that ask Triton for
the current GPU. So the rows of that module are looked up in its source. `register.py` checks them again, in the process
that imports the server anyway.
"""

import ast
from importlib.resources import files

from hyrea_plugins.hook import require_rows
from hyrea_plugins.patches import rows_of
from hyrea_plugins.patches.verl import SERVER_MODULE


def check_table() -> None:
    """Stops the job unless every row holds. A row that the source does not show gets the usual check."""
    in_source = {f"{SERVER_MODULE}:{symbol}" for symbol in _class_members(read_server_source())}
    require_rows("verl", [row for row in rows_of("verl") if row.target not in in_source])


def read_server_source() -> str:
    """The text of the server's module, or "" if it has moved."""
    path = SERVER_MODULE.removeprefix("verl.").replace(".", "/")
    file = files("verl") / f"{path}.py"
    return file.read_text(encoding="utf-8") if file.is_file() else ""


def _class_members(source: str) -> set[str]:
    """`Class.name` for each method that a class defines, and for each attribute that it assigns."""
    members: set[str] = set()
    classes = [node for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]
    for cls in classes:
        methods = [node.name for node in cls.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
        attributes = [node for node in ast.walk(cls) if isinstance(node, ast.Attribute)]
        assigned = [node.attr for node in attributes if isinstance(node.ctx, ast.Store)]
        members.update(f"{cls.name}.{name}" for name in methods + assigned)
    return members
