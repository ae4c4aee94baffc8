"""Recognises a secret in a text: by the name before it, by its place in a URL or a command, or by its prefix."""

import re
from collections.abc import Iterator
from functools import lru_cache

_WORDS = (
    r"passw(?:or)?d|passphrase|secret|credentials?|authorization|cookie|webhook"
    r"|(?:api|access|private|account|license)[_-]?key"
)
# "token" and "key" are also ordinary words (--max-tokens, --key-dim), so they count only at the end of a name.
_ENDINGS = r"(?:token|jwt|[_-](?:key|pass|pwd?|pat|auth|sas))(?:[_-]?\d+)?$"
_SECRET_NAME = re.compile(f"{_WORDS}|{_ENDINGS}", re.IGNORECASE)
_HARMLESS_NAME = re.compile(r"(?:name|file|path|dir|host|[_-]port|stdin|(?:^|[_-])p_key)$", re.IGNORECASE)
_ALSO_ORDINARY = re.compile(r"token|secret|(?!.*(?:api|access|private|secret)).*_key", re.IGNORECASE)
_WORDS_AND_NUMBERS = re.compile(r"(?:(?:[A-Za-z][a-z]{0,10}\d?|[A-Z]{2,10}|\d{1,4}|0x\w{1,8})(?:[\W_]+|$))+")
_NO_SECRET = re.compile(
    r"(?:\$[({]|`).*|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|\d{1,3}"
)  # A shell's variable or command, a count.

_QUOTED = (
    r'\\"(?P<escaped>[^"\n]+?)\\"'
    r'|b?"(?P<double>(?:[^"\\\n]|\\.)+)"(?!\w)'
    r"|b?'(?P<single>(?:[^'\\\n]|\\.)+)'(?!\w)"
)
# Up to the next space, or to the quote that ends the string which it is in.
_BARE = r"""(?:(?!\\?["'](?:[,)\]}>\s]|$))\S)"""
_SCHEME = r"(?i:(?:bearer|basic|token) +)?"
_VALUE = re.compile(rf"""{_QUOTED}|(?!""|''){_SCHEME}(?P<bare>{_BARE}+)""")
# A sentence may go on after a colon, as in "no credentials: permission denied".
_VALUE_IN_PROSE = re.compile(rf"{_QUOTED}|{_SCHEME}(?![A-Za-z][a-z]* \w|[{{\[/])(?P<bare>{_BARE}{{6,}})")
_NAMES = (
    (re.compile(r"(?<![\w-])([\w-]{1,64})=(?!=)"), _VALUE),
    (re.compile(r"""(?<![\w-])(?<!://)([A-Za-z_][\w-]{2,63})(?:\\?["'])?(?: ?:| +=)(?![:=])[ \t]*"""), _VALUE_IN_PROSE),
    (re.compile(r"""(-(?<![\w-]-)[\w-]{1,64})(?:["'],)? +(?!["']?-|[|&;<>])"""), _VALUE),
)
_GAP = r"""["']?,? +["']?"""  # Between the words of a command, as a shell or Python shows it.
_PLACES = [
    re.compile(pattern)
    for pattern in (
        r"""://(?P<login>[^/\s"<>]{2,512})@""",
        r"""[?&](?:p|sig|[\w-]{0,16}[Ss]ignature)=(?P<value>[^\s&"']+)""",
        r"eval: line \d+: `(?P<value>[^\n]+)'",  # bash quotes the whole of a set-up line that it cannot parse.
        r"Bearer +(?P<value>[\w.~+/=-]{16,})",
        rf"ipmitool\b[^\n]{{0,200}}?(?<![\w-])-P(?:{_GAP})?(?P<value>{_BARE}+)",
        rf"sshpass{_GAP}-p(?:{_GAP})?(?P<value>{_BARE}+)",
        rf"""curl\b[^\n]{{0,200}}?(?:-u|--user){_GAP}[^\s:"']+:(?P<value>{_BARE}+)""",
        r"PRIVATE KEY-----(?<!END PRIVATE KEY-----)(?:\s|\\n)+(?P<value>[\w+/=]{40}[\w+/=\s\\]*[\w+/=])",
    )
]
# Hugging Face, GitHub, GitLab, NGC, OpenAI and its like, Slack, AWS, and any JSON web token.
_ISSUED = re.compile(
    r"(?:hf_|gh[oprsu]_)[A-Za-z0-9]{30,}|(?:github_pat_|glpat-|nvapi-|sk-(?<![\w-]sk-)|xox[abp]-)[\w-]{20,}"
    r"|AKIA[A-Z0-9]{16}\b|eyJ(?<![\w-]eyJ)[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,}"
)


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    """Whether the value of this variable or option is one. DB_PASSWORD_FILE only says where one is."""
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def may_be_a_secret(value: str) -> bool:
    return not _NO_SECRET.fullmatch(value)


def holds_a_secret(name: str, value: str) -> bool:
    """Of a program's variable. There a key or a token is often a word, as in `sysctl_key = "vm.swappiness"`."""
    if _ALSO_ORDINARY.fullmatch(name) and _WORDS_AND_NUMBERS.fullmatch(value[:200]):
        return False
    return is_secret(name)


def _after_names(text: str, names: re.Pattern[str], values: re.Pattern[str]) -> Iterator[re.Match[str]]:
    end = 0
    for name in names.finditer(text):
        if name.start() >= end and is_secret(name[1]) and (value := values.match(text, name.end())):
            end = value.end()
            yield value


def secrets_in(text: str) -> list[tuple[int, int]]:
    """Where each begins and ends. They may overlap."""
    found = [value for names, values in _NAMES for value in _after_names(text, names, values)]
    found += (value for place in (*_PLACES, _ISSUED) for value in place.finditer(text))
    return [value.span(value.lastgroup or 0) for value in found if may_be_a_secret(value[value.lastgroup or 0])]
