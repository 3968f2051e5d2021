"""lib/c/operators.cpp"""

import re

from .headers import (
    NOTICE,
    OPERATOR_HEADERS,
    ROOT,
    Operator,
    Parameter,
    Value,
    enums,
    functions,
    operators,
    paired,
    wrap,
)


def prototype(name: str) -> str:
    function = functions()[name]
    return f"{function.result} ferry_{name}({', '.join(map(str, function.parameters))})"


def _argument(value: Value, parameter: Parameter) -> str:
    name, kind = value.name, parameter.type
    if kind in enums():
        return f'in.choice("{name}", {name}, {kind}::{enums()[kind][-1]})'
    if value.pointers:
        reader = re.sub(r"(?<=.)(?=[A-Z])", "_", kind.removeprefix("Const")).lower()
        return f'in.{reader}("{name}", {name})'
    return f"float({name})" if kind == "float" else name


def _function(operator: Operator) -> str:
    arguments = ", ".join(["in.context(ctx)", *(_argument(*pair) for pair in paired(operator))])
    return (
        wrap(prototype(operator.name) + " {", "")
        + "\n  return enter(__func__, [&](const Arguments& in) {\n"
        + wrap(f"{operator.name}({arguments});", "    ")
        + "\n  });\n}\n"
    )


def source() -> str:
    by_hand = (ROOT / "lib/c/wrappers.cpp").read_text()
    includes = "".join(f"#include <ferry/{path.name}>\n" for path in OPERATOR_HEADERS)
    start = f'// {NOTICE}\n// clang-format off\n{includes}\n#include "lib/c/arguments.hpp"\n\n'
    start += "using namespace ferry;\nusing namespace ferry::c;\n"
    return "\n".join([start, *(_function(o) for o in operators() if f"ferry_status ferry_{o.name}(" not in by_hand)])
