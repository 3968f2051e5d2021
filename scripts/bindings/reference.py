"""docs/api/: a page for each header, and one for the rest of Python."""

import ast
import re
from pathlib import Path

from . import c, fortran, python
from .headers import C_HEADERS, NOTICE, OPERATOR_HEADERS, ROOT, operators_in, wrap

OTHER_HEADERS = sorted(
    path for part in ("offload", "lib", "lib/parallel") for path in (ROOT / part).glob("include/ferry/*.hpp")
)
PYTHON_MODULES = ("_abi", "_arrays", "_context", "_records", "_network", "_group", "_step", "_decoder", "chat")


def _block(language: str, text: str) -> str:
    return f"```{language}\n{text.strip(chr(10))}\n```\n\n"


def _page(title: str, body: str) -> str:
    return f"<!-- {NOTICE} -->\n# {title}\n\n{body.rstrip()}\n"


def _signature(function: ast.FunctionDef, indent: str = "") -> str:
    arguments = re.sub(r"(?<=\w)=", " = ", ast.unparse(function.args))
    result = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    decorators = "".join(f"{indent}@property\n" for name in function.decorator_list if "property" in ast.unparse(name))
    return decorators + wrap(f"def {function.name}({arguments}){result}: ...", indent) + "\n"


def _in_python() -> dict[str, str]:
    source = python.operators_source() + (python.PACKAGE / "_wrappers.py").read_text()
    return {node.name: _signature(node) for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)}


def _header_page(path: Path, in_python: dict[str, str]) -> str:
    text = re.sub(r"^(#.*|namespace \w+ \{|\}  // namespace \w+)\n", "", path.read_text(), flags=re.M)
    operators = {operator.name: operator for operator in operators_in(text)} if path in OPERATOR_HEADERS else {}
    body = ""
    for index, part in enumerate(
        re.split(r"((?:^///.*\n)+FERRY_API \S+ \w+\([^;]*\);)", text, flags=re.M) if operators else [text]
    ):
        if index % 2 == 0:
            rest = re.sub(r"\n{3,}", "\n\n", part.replace("FERRY_API ", ""))
            body += _block("cpp", rest) if rest.strip() else ""
            continue
        operator = operators_in(part)[0]
        body += f"## {operator.name}\n\n" + _block("text", operator.contract)
        body += _block("cpp", wrap(" ".join(part.partition("FERRY_API ")[2].split()), ""))
        body += _block("c", wrap(c.prototype(operator.name) + ";", "")) + _block("fortran", fortran.call(operator.name))
        body += _block("python", in_python[operator.name]) if operator.name in in_python else ""
    return _page(f"`<ferry/{path.name}>`", body)


def _documented(node: ast.ClassDef | ast.FunctionDef, head: str, indent: str) -> str:
    text = (ast.get_docstring(node) or "").replace("\n", "\n" + indent).replace(f"\n{indent}\n", "\n\n")
    return head.replace(": ...\n", ":\n") + f'{indent}"""{text}"""\n' if text else head


def _python_page() -> str:
    public = {*re.findall(r'"(\w+)",', (python.PACKAGE / "__init__.py").read_text()), "Chat"}
    body = ""
    for module in PYTHON_MODULES:
        for node in ast.parse((python.PACKAGE / f"{module}.py").read_text()).body:
            if isinstance(node, ast.FunctionDef) and node.name in public:
                body += f"## {node.name}\n\n" + _block("python", _documented(node, _signature(node), "    "))
            if not isinstance(node, ast.ClassDef) or node.name not in public:
                continue
            text = _documented(node, f"class {node.name}:\n", "    ")
            for item in node.body:
                if isinstance(item, ast.AnnAssign):
                    text += f"    {ast.unparse(item)}\n"
                elif isinstance(item, ast.FunctionDef) and (
                    item.name in ("__init__", "__call__") or item.name[0] != "_"
                ):
                    text += "\n" + _documented(item, _signature(item, "    "), " " * 8)
            body += f"## {node.name}\n\n" + _block("python", text)
    return _page("Python's classes", body)


def pages() -> dict[str, str]:
    index = (
        "Each operator has its contract, and its call in C++, C, Fortran and Python. Contracts list extents from the\n"
        "slowest, so `x [tokens, hidden]` is Fortran's `x(hidden, tokens)`. [Operators](../operators.md) has the\n"
        "rules that all share.\n\n"
        "| Header | Operators |\n|---|---|\n"
    )
    for path in OPERATOR_HEADERS:
        links = (f"[`{o.name}`]({path.stem}.md#{o.name})" for o in operators_in(path.read_text()))
        index += f"| [`<ferry/{path.name}>`]({path.stem}.md) | {', '.join(links)} |\n"
    index += "\nThe rest of C++: " + ", ".join(f"[`{path.name}`]({path.stem}.md)" for path in OTHER_HEADERS)
    index += ".\n\nThe rest of [C and Fortran](c.md), and of [Python](python.md)."
    in_python = _in_python()
    in_c = "Fortran has the same functions, structs and constants.\n\n" + "".join(
        _block("c", p.read_text()) for p in C_HEADERS
    )
    return {
        "README.md": _page("API reference", index),
        "c.md": _page("C and Fortran", in_c),
        "python.md": _python_page(),
        **{f"{path.stem}.md": _header_page(path, in_python) for path in (*OPERATOR_HEADERS, *OTHER_HEADERS)},
    }
