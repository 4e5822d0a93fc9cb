"""Alpaca's records: `instruction`, `input` and `output`, and perhaps `system` and `history`."""

from typing import Any


def as_openai(record: dict[str, Any]) -> list[dict[str, Any]]:
    question = "\n".join(str(record[key]).strip() for key in ("instruction", "input") if record.get(key))
    try:
        pairs = [(asked, said) for asked, said in record.get("history") or ()]
    except (TypeError, ValueError):
        raise ValueError("'history' is not a list of pairs") from None
    # Only the output is what the record teaches.
    earlier = [
        turn
        for asked, said in pairs
        for turn in ({"role": "user", "content": asked}, {"role": "assistant", "content": said, "weight": 0})
    ]
    return [*earlier, {"role": "user", "content": question}, {"role": "assistant", "content": record.get("output")}]
