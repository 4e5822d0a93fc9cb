"""Checking a value against every rule of a JSON Schema."""

import json
from collections.abc import Iterator
from typing import Any


def misfit(value: Any, schema: dict[str, Any], *, formats: bool = True) -> str:
    """The first rule that the value breaks. Empty if it keeps them all."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    checker = validators.extend(Draft202012Validator, {"format": _format_errors}) if formats else Draft202012Validator
    errors = checker(schema, registry=Registry()).iter_errors(value)  # no reference is fetched
    return next((error.message for error in errors), "")


def _format_errors(_validator: Any, name: str, value: Any, _schema: Any) -> Iterator[Exception]:
    """By the grammar's own rules. jsonschema skips a format whose optional package is missing."""
    from jsonschema import ValidationError
    from llguidance import LLMatcher, LLTokenizer

    if isinstance(value, str):
        tokenizer, grammar = LLTokenizer("byte"), LLMatcher.grammar_from_json_schema({"format": name})
        matcher = LLMatcher(tokenizer, grammar, log_level=0)
        if not (matcher.consume_tokens(tokenizer.greedy_tokenize(json.dumps(value))) and matcher.is_accepting()):
            yield ValidationError(f"{value!r} is not in the format {name}")
