"""Rewrite a copy of the source, in place, to run on Python 3.14: `backport_to_3_14.py DIRECTORY`.

test_under_wine.sh runs this with Python 3.15 when conda-forge has no Windows build of 3.15.
"""

import ast
import sys
from pathlib import Path

_SOURCE_DIRECTORIES = ("minimr", "master", "worker", "client")
_BUILTIN_REPLACEMENTS = {
    "frozendict": "lambda *a, **k: __import__('types').MappingProxyType(dict(*a, **k))",
    "sentinel": "lambda name: object()",
}


class _Backporter(ast.NodeTransformer):
    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> ast.AST:
        """Make a lazy import eager. It may need an optional package that is not installed."""
        if not node.is_lazy:
            return node
        node.is_lazy = 0
        handler = ast.ExceptHandler(ast.Name("ModuleNotFoundError"), None, [ast.Pass()])
        return ast.Try([node], [handler], [], [])

    visit_ImportFrom = visit_Import

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if replacement := _BUILTIN_REPLACEMENTS.get(node.id):
            return ast.parse(replacement, mode="eval").body
        return node

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> ast.AST:
        """Rewrite `[*a for a in b]` as `[_item for a in b for _item in a]`."""
        self.generic_visit(node)
        if isinstance(node.elt, ast.Starred):
            node.generators.append(ast.comprehension(ast.Name("_item"), node.elt.value, [], 0))
            node.elt = ast.Name("_item")
        return node

    visit_SetComp = visit_GeneratorExp = visit_ListComp

    def visit_DictComp(self, node: ast.DictComp) -> ast.AST:
        """Rewrite `{**a for a in b}` with an inner loop over `a.items()`."""
        self.generic_visit(node)
        if node.value is None:
            items = ast.Call(ast.Attribute(node.key, "items"), [], [])
            node.key, node.value = ast.Name("_key"), ast.Name("_value")
            target = ast.Tuple([node.key, node.value])
            node.generators.append(ast.comprehension(target, items, [], 0))
        return node


def backport_file(path: Path) -> None:
    tree = ast.parse(path.read_bytes())
    original = ast.unparse(tree)
    backported = ast.unparse(_Backporter().visit(tree))
    if backported != original:  # Other files keep their line numbers, for tracebacks.
        path.write_text(backported + "\n", encoding="utf-8")


if __name__ == "__main__":
    for directory in _SOURCE_DIRECTORIES:
        for path in Path(sys.argv[1], directory).rglob("*.py"):
            backport_file(path)
