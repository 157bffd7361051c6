"""Removing from a message the quotations that repeat earlier messages of its thread.

Reply parsers cut at a marker such as "On Monday, Ada wrote:". That loses answers typed inside the
quotation, and quoted mail that the reader never received. Here a passage is removed only if an
earlier message contains it, so every sentence of the thread remains somewhere. Texts are compared
without white space and quotation prefixes, because mail clients wrap quoted lines again.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

REMOVED_MARK = "[quotation of earlier messages removed]"
_MIN_MATCH_LENGTH = 40  # normalized characters; a shorter match may be a coincidence
_CONTEXT_LENGTH = 300  # characters of a quotation that stay before the answer to it
_MAX_SEARCHES = 2000  # per message, which bounds the time; the lines that remain are kept
_IGNORED_CHARACTERS = str.maketrans("", "", ">*_\\\u200b\ufeff")
_HEADER_FIELD = re.compile(r"[\s*]*\w[\w -]{0,20}[\s*]*[:\uff1a]")
_HEADER_FIELD_COUNT = 3  # From, Sent and To, in any language
_SEPARATOR = re.compile(r"\s*(-{2,} ?\w[\w '\u2019]{0,40} ?-{2,}|_{10,})\s*")
_ATTRIBUTION = re.compile(r"[^\d@]*[\d@].*[:\uff1a]\s*")
_TRUNCATION_MARK = re.compile(r"\n\[cut at [\d,]+ characters\]\Z")


def remove_repeated_quotations(body: str, earlier_bodies: Iterable[str]) -> str:
    """Return `body` with each quotation found in `earlier_bodies` replaced by `REMOVED_MARK`."""
    truncation = _TRUNCATION_MARK.search(body)
    lines = body[: truncation.start() if truncation else None].split("\n")
    quoted = _mark_quoted_lines(lines)
    if not any(quoted):
        return body
    earlier_text = "\0".join(map(_normalize_body, earlier_bodies))
    output: list[str] = []
    position = 0
    for start, end in _merge_ranges(_find_repeated_ranges(lines, quoted, earlier_text)):
        if _is_answer(lines, end):
            end = _find_context_start(lines, start, end)
        if start < end:
            output += [*lines[position:start], REMOVED_MARK]
            position = end
    return "\n".join(output + lines[position:]) + (truncation[0] if truncation else "")


def _normalize_text(text: str) -> str:
    return "".join(text.translate(_IGNORED_CHARACTERS).split())


_normalize_body = lru_cache(maxsize=16)(_normalize_text)


def _has_prefix(line: str) -> bool:
    return line.lstrip().startswith(">")


def _mark_quoted_lines(lines: list[str]) -> list[bool]:
    """Flag the lines with a `>` prefix, and all lines after a header such as Outlook's."""
    header_end = _find_header_end(lines)
    return [index >= header_end or _has_prefix(line) for index, line in enumerate(lines)]


def _find_header_end(lines: list[str]) -> int:
    """Return the index at which a quotation without prefixes begins, or `len(lines)`."""
    field_count, follows_attribution = 0, False
    for index, line in enumerate(lines):
        if not line.strip():
            continue
        if _has_prefix(line):
            field_count, follows_attribution = 0, False
            continue
        if follows_attribution or field_count == _HEADER_FIELD_COUNT:
            return index
        field_count = field_count + 1 if _HEADER_FIELD.match(line) else 0
        follows_attribution = len(line) < 300 and bool(
            _SEPARATOR.fullmatch(line) or _ATTRIBUTION.fullmatch(line)
        )
    return len(lines)


def _find_repeated_ranges(
    lines: list[str], quoted: list[bool], earlier_text: str
) -> Iterator[tuple[int, int]]:
    """Yield half-open ranges of quoted lines that are contiguous in `earlier_text`."""
    keys = list(map(_normalize_text, lines))
    start = search_count = 0
    while start < len(lines) and search_count < _MAX_SEARCHES:
        if not (quoted[start] and keys[start]):
            start += 1
            continue
        probe, end = "", start
        while end < len(lines) and (quoted[end] or not keys[end]):
            if len(probe) >= _MIN_MATCH_LENGTH:
                break
            probe += keys[end]
            end += 1
        if len(probe) < _MIN_MATCH_LENGTH:
            start = end
            continue
        search_count += 1
        if (offset := earlier_text.find(probe)) < 0:
            start += 1
            continue
        offset += len(probe)
        while end < len(lines) and (quoted[end] or not keys[end]):
            if not earlier_text.startswith(keys[end], offset):
                break
            offset += len(keys[end])
            end += 1
        yield start, end
        start = end


def _merge_ranges(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in ranges:
        if merged and merged[-1][1] == start:
            merged[-1] = (merged[-1][0], end)
        else:
            merged.append((start, end))
    return merged


def _is_answer(lines: list[str], index: int) -> bool:
    """Whether the line at `index`, which follows a quotation, is neither quoted nor a signature."""
    return index < len(lines) and not _has_prefix(lines[index]) and lines[index].strip() != "--"


def _find_context_start(lines: list[str], start: int, end: int) -> int:
    """Return the first of the trailing lines that stay: "Yes" needs the question before it."""
    length = 0
    while end > start and length < _CONTEXT_LENGTH:
        if length and length + len(lines[end - 1]) > _CONTEXT_LENGTH:
            break
        end -= 1
        length += len(lines[end].strip("> "))
    return end
