"""Arithmetic on a parsed expression. Nothing is executed."""

import ast
import operator
import re
from collections.abc import Callable
from decimal import Decimal, DecimalException

MAX_CHARS = 200

_OPERATIONS: dict[type[ast.AST], Callable[..., Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_ARITHMETIC = re.compile(r"[0-9.+\-*/() ]+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_RULE = "use only numbers, + - * / and round brackets"


def evaluate(expression: str) -> str:
    if len(expression) > MAX_CHARS:
        raise ValueError(f"longer than {MAX_CHARS} characters")
    text = _THOUSANDS.sub("", expression).strip()
    if not _ARITHMETIC.fullmatch(text) or re.search(r"[\d.)] *\(", text):
        raise ValueError(_RULE)
    try:
        return f"{round(_value(ast.parse(text, mode='eval').body), 6).normalize() + 0:f}"
    except SyntaxError as error:
        raise ValueError(_RULE) from error
    except DecimalException as error:
        raise ValueError("division by zero, or a result that is too large") from error


def _value(node: ast.AST) -> Decimal:
    match node:
        case ast.Constant(value=int() | float() as number):
            return Decimal(str(number))
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATIONS:
            return _OPERATIONS[type(operation)](_value(left), _value(right))
        case ast.UnaryOp(operation, operand):
            return _OPERATIONS[type(operation)](_value(operand))
    raise ValueError(_RULE)
