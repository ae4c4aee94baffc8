"""Quantities as people type them, in the units that records use."""

import math
import re
import unicodedata

_DECIMAL = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_BINARY = {"Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30, "Ti": 2.0**40}
_BYTES = {f"{prefix}B": scale for prefix, scale in (_DECIMAL | _BINARY).items()}
_SECONDS = {"ns": 1e-9, "us": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}

# For each unit of the record: what may be typed instead, and its worth in that unit.
_SPELLINGS: dict[str, dict[str, float]] = {
    "GB/s": {f"{name}{per}": scale / 1e9 for name, scale in _BYTES.items() for per in ("/s", "/sec", "ps")},
    "Gb/s": {
        f"{prefix}{name}": scale / 1e9
        for prefix, scale in _DECIMAL.items()
        for name in ("b/s", "b/sec", "bit/s", "bps")
    },
    "TFLOPS": {
        f"{prefix}{name}": scale / 1e12
        for prefix, scale in _DECIMAL.items()
        for name in ("FLOPS", "FLOP/s", "FLOPs", "Flops", "flops", "flop/s", "Flop/s")
    }
    | {"tflops": 1.0, "gflops": 1e-3},
    "B": _BYTES,
    **{unit: {name: scale / _SECONDS[unit] for name, scale in _SECONDS.items()} for unit in ("s", "us", "ns")},
    "IOPS": {"IOPS": 1.0, "iops": 1.0, "kIOPS": 1e3, "MIOPS": 1e6},
    "C": {"C": 1.0, "°C": 1.0},
    "W": {"W": 1.0, "kW": 1e3},
    "MHz": {"MHz": 1.0, "GHz": 1e3},
    "%": {"%": 1.0},
    "": {},
}
# Bytes for a NIC are converted. Bits for memory are refused: that slip would loosen a limit eightfold.
_SPELLINGS["Gb/s"] |= {name: scale * 8 for name, scale in _SPELLINGS["GB/s"].items()}

_TIME_WORDS = {"s": "s|secs?|seconds?", "min": "mins?|minutes?", "h": "h|hrs?|hours?", "d": "d|days?"}

_QUANTITY = re.compile(r"([+-]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*([^\d\s.,].*)?")


def split(text: str) -> tuple[float, str]:
    """The number and the unit as typed. Raises ValueError with a suggestion."""
    text = unicodedata.normalize("NFKC", text).strip()
    if re.search(r"\d,\d", text):
        raise ValueError(
            f"'{text}' is ambiguous. Write '{text.replace(',', '.')}' or '{text.replace(',', '')}', without a comma."
        )
    found = _QUANTITY.fullmatch(text)
    if not found or not math.isfinite(number := float(found[1])):
        raise ValueError(f"'{text}' is not a finite number. Write it like '280 GB/s'.")
    return number, re.sub(r"\s*/\s*", "/", found[2] or "")


def record_unit(typed: str) -> str:
    """The record's unit for a typed one. A site's own unit stands as it is."""
    if typed in _SPELLINGS and typed not in _SECONDS:
        return typed
    _refuse_ambiguous(typed)
    return next((unit for unit, spellings in _SPELLINGS.items() if typed in spellings), typed)


def _refuse_ambiguous(typed: str) -> None:
    known = _SPELLINGS["Gb/s"]
    if typed not in known and typed.lower() in {name.lower() for name in known}:
        raise ValueError(f"'{typed}' could be bytes or bits. Write GB/s for bytes or Gb/s for bits.")


def convert(number: float, typed: str, unit: str) -> float:
    """A number in `unit`. With no typed unit it is taken to be in `unit` already."""
    if typed in ("", unit):
        return number
    _refuse_ambiguous(typed)
    if (scale := _SPELLINGS.get(unit, {}).get(typed)) is None:
        wanted = f"{unit} or a multiple of it" if unit else "a plain number"
        raise ValueError(f"'{typed}' is not the right kind of unit here. Write {wanted}.")
    if math.isfinite(number) and not math.isfinite(number * scale):
        raise ValueError(f"{number} {typed} is not a finite number.")
    return float(f"{number * scale:.13g}")  # 0.28 TB/s is 280 GB/s, not 280.00000000000006.


def parse(text: str, unit: str) -> float:
    number, typed = split(text)
    if number < 0 and unit != "dBm":
        raise ValueError(f"'{text}' is negative. Write a value of zero or more.")
    return convert(number, typed, unit)


def with_time_symbol(text: str) -> str:
    """'8 h' for '8 Hours'."""
    for symbol, words in _TIME_WORDS.items():
        text = re.sub(rf"(?<=[\d\s])({words})$", symbol, text.strip(), flags=re.IGNORECASE)
    return text


def time_with_unit(text: str) -> float | None:
    """In seconds. None if it is no time, or has no unit."""
    try:
        return parse(spelled, "s") if split(spelled := with_time_symbol(text))[1] else None
    except ValueError:
        return None
