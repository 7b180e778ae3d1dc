"""Users' words: checking, quoting and listing them, and suggesting better ones."""

import json
import unicodedata
from collections.abc import Iterable
from difflib import SequenceMatcher

__all__ = ["counted", "is_one_line", "listed", "on_one_line", "quoted", "unknown"]

# Below this likeness a suggestion misleads more than a list does.
_CLOSE = 0.6
_LONGEST_QUOTE = 80
_LONGEST_LIST = 12


def is_one_line(text: str) -> bool:
    """No line breaks, nothing that would steer a terminal, and nothing that UTF-8 cannot hold."""
    return not any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") for each in text)


def on_one_line(text: str) -> str:
    """What a library printed or raised, with a space for each run of what cannot be shown."""
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def quoted(value: object) -> str:
    """Roughly as TOML writes it, on one line and cut short."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def listed(items: Iterable[object], most: int = _LONGEST_LIST) -> str:
    texts = list(map(str, items))
    return ", ".join(texts[:most]) + (", ..." if len(texts) > most else "")


def counted(number: int, noun: str = "case") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def unknown(what: str, given: object, known: Iterable[str]) -> str:
    """Such as `unknown dtype "fp61"; did you mean "fp16"?`."""
    choices, typed = list(known), str(given).lower()[:_LONGEST_QUOTE]

    def likeness(choice: str) -> tuple[bool, float]:
        swapped = sorted(choice.lower()) == sorted(typed)
        return swapped, SequenceMatcher(None, typed, choice.lower()).ratio()

    nearest = max(choices, key=likeness)
    if likeness(nearest) >= (False, _CLOSE):
        return f"unknown {what} {quoted(given)}; did you mean {quoted(nearest)}?"
    return f"unknown {what} {quoted(given)}; choose from {', '.join(choices)}"
