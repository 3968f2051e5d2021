"""Reads the public headers. They keep to a few forms of declaration, which is all that this knows."""

import re
import textwrap
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
C_HEADERS = (ROOT / "lib/include/ferry/ferry.h", ROOT / "lib/parallel/include/ferry/ferry_mpi.h")
OPERATOR_HEADERS = sorted((ROOT / "ops/include/ferry").glob("*.hpp"))
NOTICE = "Written by scripts/generate_bindings.py: do not edit."


@dataclass(frozen=True)
class Value:
    """A parameter or a member, in C."""

    name: str
    base: str  # such as int64_t or ferry_view
    pointers: int = 0
    const: bool = False
    optional: bool = False
    is_array: bool = False  # of a pointer
    length: int = 0  # of a member that is an array
    callback: "tuple[Value, ...] | None" = None  # the parameters, if it points to a function that returns `base`

    def __str__(self) -> str:
        return f"{'const ' * self.const}{self.base}{'*' * self.pointers} {self.name}"


@dataclass(frozen=True)
class Function:
    name: str  # without "ferry_"
    result: str
    parameters: list[Value]


@dataclass(frozen=True)
class Parameter:
    """Of an operator, in C++."""

    type: str  # without const, & or std::optional
    has_default: bool


@dataclass(frozen=True)
class Operator:
    name: str
    contract: str
    parameters: list[Parameter]


def wrap(text: str, indent: str, hang: int = 4, ending: str = "") -> str:
    """Breaks a line after commas, to fit 120 columns."""
    glued = text.replace(" ", "\0").replace(",\0", ", ")
    lines = textwrap.wrap(
        glued,
        120 - len(ending),
        initial_indent=indent,
        subsequent_indent=indent + " " * hang,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return (ending + "\n").join(lines).replace("\0", " ")


def _values(declaration: str) -> list[Value]:
    """Of `const char *a, *b` or `int32_t (*f)(void* user)`."""
    if found := re.fullmatch(r"(\w+) \(\*(\w+)\)\((.*)\)", declaration):
        return [Value(found[2], found[1], callback=tuple(_parameters(found[3])))]
    found = re.fullmatch(r"(FERRY_OPTIONAL )?(FERRY_ARRAY )?(const )?(\w+)(\W.*)", declaration)
    if not found:
        raise SystemExit(f"cannot read the declaration {declaration!r}")
    optional, is_array, const = map(bool, found.groups()[:3])
    declarators = re.findall(r"([*\s]*(?:const\*\s*)?)(\w+)(?:\[(\d+)\])?(?:,|$)", found[5])
    return [
        Value(name, found[4], stars.count("*"), const, optional, is_array, int(length or 0))
        for stars, name, length in declarators
    ]


def _parameters(text: str) -> list[Value]:
    return [] if text == "void" else [value for part in text.split(",") for value in _values(part.strip())]


@cache
def _c_text() -> str:
    text = re.sub(r"/\*.*?\*/", "", "".join(path.read_text() for path in C_HEADERS), flags=re.S)
    return " ".join(text.split()).replace("( ", "(")


def constants() -> list[list[tuple[str, str]]]:
    return [re.findall(r"(\w+) = (\d+)", body) for body in re.findall(r"enum \{(.*?)\}", _c_text())]


@cache
def structs() -> dict[str, list[Value]]:
    found = re.findall(r"typedef struct (\w+) \{(.*?)\}", _c_text())
    return {name: [v for part in body.split(";")[:-1] for v in _values(part.strip())] for name, body in found}


@cache
def functions() -> dict[str, Function]:
    found = re.findall(r"(ferry_status|void|const char\*) ferry_(\w+)\(([^()]*)\);", _c_text())
    return {name: Function(name, result, _parameters(parameters)) for result, name, parameters in found}


@cache
def enums() -> dict[str, list[str]]:
    text = re.sub(r"//.*", "", "".join(path.read_text() for path in OPERATOR_HEADERS))
    return {name: re.findall(r"\w+", body) for name, body in re.findall(r"enum class (\w+) \{([^}]*)\}", text)}


def operators_in(text: str) -> list[Operator]:
    result = []
    for comment, name, listed in re.findall(r"((?:^///.*\n)+)FERRY_API \S+ (\w+)\(([^;]*)\);", text, flags=re.M):
        types = [re.sub(r"const |std::optional<|[&>]", "", part).split()[0] for part in listed.split(",")]
        parameters = [Parameter(kind, "=" in part) for kind, part in zip(types, listed.split(","), strict=True)]
        result.append(Operator(name, re.sub(r"^/// ?", "", comment, flags=re.M).rstrip(), parameters))
    return result


def operators() -> list[Operator]:
    return [operator for path in OPERATOR_HEADERS for operator in operators_in(path.read_text())]


def paired(operator: Operator) -> list[tuple[Value, Parameter]]:
    """Its parameters in both languages, after the context."""
    function = functions().get(operator.name)
    if not function or len(function.parameters) != len(operator.parameters):
        raise SystemExit(f"ferry.h must declare ferry_{operator.name} with the parameters that it has in C++")
    return list(zip(function.parameters, operator.parameters, strict=True))[1:]
