"""A pattern or stack in a URL: "1." and the URL-safe base64 of its zlib-packed spec."""

import base64
import json
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

from bsviz.errors import PatternError
from bsviz.formats import budget, json_text, text
from bsviz.pattern import Pattern, Stack

PARAMETER, STACK_PARAMETER = "pattern", "stack"
MAX_LENGTH = 8000
"""Of the links that are made. Proxies and chat programs often cut longer ones."""
_PREFIX = "1."
_MAX_SPEC_BYTES = 2**22

Value = TypeVar("Value")


def encode(source: Pattern | Stack) -> str | None:
    """None if the link would be too long."""
    spec = json.dumps(source.brief(), separators=(",", ":")).encode()
    code = _PREFIX + base64.urlsafe_b64encode(zlib.compress(spec)).decode().rstrip("=")
    return code if len(code) <= MAX_LENGTH and len(spec) <= _MAX_SPEC_BYTES else None


def decode(code: str) -> Pattern:
    return _decode(code, Pattern.from_dict, "pattern")


def decode_stack(code: str) -> Stack:
    return _decode(code, Stack.from_dict, "stack")


def _decode(code: str, build: Callable[[Any], Value], noun: str) -> Value:
    if not code.startswith(_PREFIX):
        raise PatternError("The link is not one of this bsviz's; it may come from a later version.")
    stream = zlib.decompressobj()
    try:
        packed = base64.urlsafe_b64decode(code.removeprefix(_PREFIX) + "==")
        spec = stream.decompress(packed, _MAX_SPEC_BYTES + 1)
    except (ValueError, zlib.error):
        spec = b""
    if not stream.eof:
        raise PatternError(
            "The link is cut off, damaged or too large; ask for it again, or for the file."
        )
    try:
        value = json_text.parse(text.decode(spec))
        budget.check(value, from_visitor=True)
        return build(value)
    except PatternError as error:
        raise PatternError(f"The link holds no valid {noun}: {error}") from None
