"""Regular expressions, in RE2's syntax and on RE2, which takes linear time on any input."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.tf.host.declaring import Gives, elements, host_kernel, optional_module
from ingot.tf.kernels.host.text import map_bytes, map_strings

# A set in brackets that spells out ASCII characters and ranges, and so matches single bytes.
_ASCII_SET = re.compile(rb"\[(?!\^)(?:[ -\[^-~]|\\[!-/:-@\[-`{-~])+\]")
_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)
# What RE2 steps over after an empty match: a character, a surrogate, or else one byte.
_ONE_CHARACTER = re.compile(
    rb"(?:[\xc2-\xdf]|\xe0[\xa0-\xbf]|[\xe1-\xef][\x80-\xbf]"
    rb"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf]|.|",
    re.DOTALL,
)


@functools.lru_cache(maxsize=256)
def compile_pattern(pattern: bytes) -> Any:
    re2 = optional_module("re2", "strings")
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise Error(f"{pattern!r} is not a valid pattern: {error}") from None


@functools.lru_cache(maxsize=256)
def _replacer(
    pattern: bytes, rewrite: bytes, is_global: bool
) -> Callable[[np.ndarray], np.ndarray]:
    regex = compile_pattern(pattern)
    if is_global and not rewrite and _ASCII_SET.fullmatch(pattern):
        members = bytes(byte for byte in range(128) if regex.fullmatch(bytes([byte])))
        return functools.partial(map_bytes, lambda text: text.translate(None, members))

    if any(int(x) > regex.groups for x in _ESCAPE.findall(rewrite) if x.isdigit()):
        return lambda strings: strings
    # Literal text alternates with what follows each backslash: a group's number, or a backslash.
    # At any other escape RE2 gives up, but keeps what it has written if it replaces every match.
    pieces = _ESCAPE.split(rewrite)
    for position in range(len(pieces) - 2, 0, -2):
        if not pieces[position].isdigit() and pieces[position] != b"\\":
            if not is_global:
                return lambda strings: strings
            del pieces[position:]

    def expand(match: Any) -> bytes:
        return b"".join(
            match[int(piece)] or b"" if position % 2 and piece.isdigit() else piece
            for position, piece in enumerate(pieces)
        )

    def replace(text: bytes) -> bytes:
        """RE2's own rule, unlike Python's, allows no empty match right after another match."""
        parts, position, previous_end = [], 0, -1
        while match := regex.search(text, position):
            start, end = match.span()
            if start == end == previous_end:
                if position == len(text):
                    break
                end = _ONE_CHARACTER.match(text, position).end()  # type: ignore[union-attr]
                parts.append(text[position:end])
            else:
                parts += text[position:start], expand(match)
                previous_end = end
            position = end
            if not is_global:
                break
        return b"".join(parts) + text[position:]

    return functools.partial(map_strings, replace)


@host_kernel("StaticRegexReplace", gives=[Gives.STRINGS])
def static_regex_replace(
    strings: np.ndarray, *, pattern: bytes, rewrite: bytes, replace_global: bool = True
) -> np.ndarray:
    return _replacer(pattern, rewrite, replace_global)(strings)


@host_kernel("RegexReplace", gives=[Gives.STRINGS])
def regex_replace(
    strings: np.ndarray, pattern: np.ndarray, rewrite: np.ndarray, *, replace_global: bool = True
) -> np.ndarray:
    return _replacer(pattern.item(), rewrite.item(), replace_global)(strings)


@host_kernel("StaticRegexFullMatch", gives=[Gives.NUMBERS])
def static_regex_full_match(strings: np.ndarray, *, pattern: bytes) -> np.ndarray:
    matches = map(compile_pattern(pattern).fullmatch, elements(strings))
    return np.array([match is not None for match in matches], bool).reshape(strings.shape)


@host_kernel("RegexFullMatch", gives=[Gives.NUMBERS])
def regex_full_match(strings: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    return static_regex_full_match(strings, pattern=pattern.item())
