"""The Python package's _structs.py and _operators.py."""

import re
import textwrap

from .headers import NOTICE, ROOT, Operator, Parameter, Value, enums, operators, paired, structs, wrap

PACKAGE = ROOT / "lib/python/ferry"
NUMBERS = {"int32_t": "c_int32", "int64_t": "c_int64", "uint64_t": "c_uint64", "float": "c_float", "double": "c_double"}
RECORDS = {"Experts": "Mlp", "Weights": "Matrix"}  # where the name is not that of C++
OPERATORS_TEXT = """The operators. Each is the C++ function of its name, and writes into given arrays.

On PyTorch's GPU tensors a call is queued on the current stream; otherwise it is complete on return. Gradients do not
pass through. Without `ctx`, it uses this thread's context for the arrays' device.
"""


def _class_name(name: str) -> str:
    return name.removeprefix("ferry_").title().replace("_", "")


def _c_type(value: Value) -> str:
    if value.callback is not None:
        return _class_name(value.name)
    kind, pointers = NUMBERS.get(value.base, _class_name(value.base)), value.pointers
    if pointers and value.base not in NUMBERS:
        kind, pointers = "c_char_p" if value.base == "char" else "c_void_p", pointers - 1
    return f"POINTER({kind})" if pointers else f"{kind} * {value.length}" if value.length else kind


def structs_source() -> str:
    body = ""
    for name, members in structs().items():
        for member in members:
            if member.callback is not None:
                kinds = ", ".join([NUMBERS.get(member.base, "None"), *map(_c_type, member.callback)])
                body += f"\n\n{_c_type(member)} = CFUNCTYPE({kinds})\n"
        fields = "".join(f'        ("{member.name}", {_c_type(member)}),\n' for member in members)
        body += f"\n\nclass {_class_name(name)}(Structure):\n    _fields_ = (\n{fields}    )\n"
    imported = ", ".join(["CFUNCTYPE", "POINTER", "Structure", *sorted(set(re.findall(r"\bc_\w+", body)))])
    return f'"""The structs of <ferry/ferry.h>. {NOTICE}"""\n\nfrom ctypes import {imported}\n{body}'


def _parameter(value: Value, parameter: Parameter) -> str:
    kind = "Array" if "View" in parameter.type else "float" if value.base == "double" else parameter.type
    kind = "int" if kind == "Index" else RECORDS.get(kind, kind)
    return f"{value.name}: {kind}{' | None' * value.optional}{' = None' * parameter.has_default}"


def _argument(value: Value, parameter: Parameter) -> str:
    name, kind = value.name, parameter.type
    if "View" in kind:
        return f'byref(call.view("{name}", {name}{", True" * (kind == "View")}))'
    if kind == "Weights":
        return f'byref(matrix_in_c(call, "{name}", {name}))'
    if kind in enums():
        return f'_abi.choose("{name}", {name}, _{kind.upper()}S)'
    if value.pointers:
        return f"byref({name}._in_c(call))" + f" if {name} else None" * value.optional
    return f'c_int64(_abi.fitting("{name}", {name}))' if kind == "Index" else f"c_double({name})"


def _is_plain(operator: Operator) -> bool:
    """Those that take bare pointers are left out."""
    by_hand = f"def {operator.name}(" in (PACKAGE / "_wrappers.py").read_text()
    return not by_hand and not any("*" in parameter.type for parameter in operator.parameters)


def _function(operator: Operator) -> str:
    pairs = paired(operator)
    head = ", ".join([*(_parameter(*pair) for pair in pairs), "*", "ctx: Context | None = None"])
    contract = textwrap.indent(operator.contract, "    ").lstrip()
    return (
        f"\n\ndef {operator.name}(\n{wrap(head, '    ', 0)}\n) -> None:\n"
        f'    """\n    {contract}\n    """\n    call = Call("{operator.name}")\n'
        f"{wrap('call.run(ctx, ' + ', '.join(_argument(*pair) for pair in pairs) + ')', '    ')}\n"
    )


def operators_source() -> str:
    plain = list(filter(_is_plain, operators()))
    kinds = {RECORDS.get(p.type, p.type) for operator in plain for value, p in paired(operator)}
    records = {
        RECORDS.get(p.type, p.type) for o in plain for value, p in paired(o) if value.pointers and "View" not in p.type
    }
    words = {name: ", ".join(f'"{word}"' for word in listed) for name, listed in enums().items() if name in kinds}
    return (
        f'# {NOTICE}\n# ruff: noqa: I001\n# fmt: off\n"""{OPERATORS_TEXT}"""\n\n'
        "from ctypes import byref, c_double, c_int64\nfrom typing import Literal, get_args\n\n"
        "from . import _abi\nfrom ._arrays import Array\nfrom ._context import Call, Context\n"
        f"{wrap('from ._records import (' + ', '.join([*sorted(records), 'matrix_in_c']) + ')', '')}\n\n"
        + wrap("__all__ = [" + ", ".join(f'"{operator.name}"' for operator in plain) + "]", "")
        + "\n\n"
        + "".join(
            f"{wrap(f'{name} = Literal[{listed}]', '')}\n_{name.upper()}S = get_args({name})\n"
            for name, listed in words.items()
        )
        + "".join(map(_function, plain))
    )
