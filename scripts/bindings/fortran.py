"""lib/fortran/ferry.f90, from ferry.f90.in beside it."""

import re

from .headers import NOTICE, ROOT, Function, Value, constants, functions, structs, wrap

TEMPLATE = ROOT / "lib/fortran/ferry.f90.in"
NUMBERS = {
    "ferry_status": "integer(c_int32_t)",
    "int32_t": "integer(c_int32_t)",
    "int64_t": "integer(c_int64_t)",
    "uint64_t": "integer(c_int64_t)",
    "float": "real(c_float)",
    "double": "real(c_double)",
}
# What ferry_array takes: name, type, constant and bytes.
ARRAYS = (
    ("f64", "real(c_double)", "FERRY_F64", "8"),
    ("f32", "real(c_float)", "FERRY_F32", "4"),
    ("bf16", "integer(c_int16_t)", "FERRY_BF16", "2"),
    ("i32", "integer(c_int32_t)", "FERRY_I32", "4"),
    ("i64", "integer(c_int64_t)", "FERRY_I64", "8"),
    ("boolean", "logical(c_bool)", "FERRY_BOOLEAN", "1"),
    ("bytes", "integer(c_int8_t)", "FERRY_E4M3", "1"),
)


def _line(text: str, indent: int) -> str:
    return wrap(text, " " * indent, ending=" &") + "\n"


def _member(value: Value) -> str:
    if value.callback is not None:
        return f"type(c_funptr) :: {value.name} = c_null_funptr"
    if value.pointers:
        return f"type(c_ptr) :: {value.name} = c_null_ptr"
    if value.base in NUMBERS:
        return f"{NUMBERS[value.base]} :: {value.name}{f'({value.length})' if value.length else ''} = 0"
    return f"type({value.base}) :: {value.name} = {value.base}()"


def _dummy(value: Value) -> str:
    if not value.pointers:
        return f"{NUMBERS[value.base]}, value :: {value.name}"
    if value.base == "char":
        return f"character(kind=c_char), intent(in) :: {value.name}(*)"
    kind = NUMBERS.get(value.base, f"type({value.base})")
    if value.is_array:
        attributes = f"intent({'in' if value.const else 'inout'}){', optional' * value.optional}"
        return f"{kind.replace('void', '*')}, {attributes} :: {value.name}(*)"
    if value.base not in NUMBERS | structs():
        return f"type(c_ptr), {'value' if value.pointers == 1 else 'intent(out)'} :: {value.name}"
    return f"{kind}, intent({'in' if value.const else 'out'}){', optional' * value.optional} :: {value.name}"


def _interface(function: Function, name: str) -> str:
    """A function that the template wraps is bound as c_<name>."""
    own = f"c_{name}" if f"function ferry_{name}(" in TEMPLATE.read_text() else f"ferry_{name}"
    kind = "subroutine" if function.result == "void" else "function"
    result = "" if kind == "subroutine" else NUMBERS.get(function.result, "type(c_ptr)") + " "
    names = ", ".join(value.name for value in function.parameters)
    head = _line(f'{result}{kind} {own}({names}) bind(c, name="ferry_{function.name}")', 4)
    return head + "      import\n" + "".join(_line(_dummy(v), 6) for v in function.parameters) + f"    end {kind}\n"


def _functions() -> dict[str, Function]:
    """By their names here, where a C function that ends in _fortran takes the place of its namesake."""
    return {name.removesuffix("_fortran"): function for name, function in functions().items()}


def call(name: str) -> str:
    parameters = _functions()[name].parameters
    return _line(f"status = ferry_{name}({', '.join(f'[{v.name}]' if v.optional else v.name for v in parameters)})", 0)


def _declarations() -> str:
    lists = (", ".join(f"{name} = {number}" for name, number in enum) for enum in constants())
    text = "".join(_line(f"integer(c_int32_t), parameter, public :: {names}", 2) for names in lists)
    for name, members in structs().items():
        text += f"\n  type, bind(c), public :: {name}\n{''.join(_line(_member(v), 4) for v in members)}  end type\n"
    return text + "\n" + _line("public :: " + ", ".join(f"ferry_{name}" for name in _functions()), 2)


def _for_each_array(found: re.Match[str]) -> str:
    keys = ("name", "type", "constant", "bytes")
    return "".join(_filled(found[1], dict(zip(keys, row, strict=True))) for row in ARRAYS)


def _filled(text: str, values: dict[str, str]) -> str:
    return re.sub(r"@(\w+)@", lambda found: values[found[1]], text)


def source() -> str:
    values = {
        "declarations": _declarations().rstrip(),
        "interfaces": "\n".join(_interface(function, name) for name, function in _functions().items()),
        "arrays": ", ".join(f"array_{row[0]}" for row in ARRAYS),
    }
    return f"! {NOTICE}\n" + _filled(
        re.sub(r"@each@\n(.*)@end@\n", _for_each_array, TEMPLATE.read_text(), flags=re.S), values
    )
