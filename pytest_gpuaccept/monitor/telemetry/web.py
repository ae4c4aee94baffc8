"""HTTP to the one address that the user named: TLS is verified, and no redirect is followed."""

import http.client
import ssl
import urllib.error
import urllib.request
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import SplitResult, urlsplit

from pytest_gpuaccept import __version__
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.secrets import redact
from pytest_gpuaccept.core.text import brief, printable

_TIMEOUT_S = 10
_LONGEST_REPLY_BYTES = 8 << 20


class WebError(Exception):
    """`lasting` means that asking again will not help. `reply` is the body of a refusal, and must not be shown."""

    def __init__(self, message: str, *, lasting: bool = False, reply: bytes = b"") -> None:
        super().__init__(printable(brief(redact(message), 200)))
        self.lasting, self.reply = lasting, reply


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


@cache
def _opener() -> urllib.request.OpenerDirector:
    return urllib.request.build_opener(_NoRedirects, urllib.request.HTTPSHandler(context=ssl.create_default_context()))


def checked_url(url: str, option: str, example: str) -> SplitResult:
    """The message never repeats the address, which might hold a password."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isascii() or not url.isprintable() or " " in url:
        raise BadInput(f"{option} must be an address such as {example}.")
    if "@" in parts.netloc:
        raise BadInput(f"{option} must not hold a login, which every user of this machine could read.")
    return parts


def _body_of(refusal: urllib.error.HTTPError) -> bytes:
    try:
        with refusal:
            return refusal.read(_LONGEST_REPLY_BYTES)
    except (OSError, http.client.HTTPException):
        return b""


def request(url: str, headers: Mapping[str, str], body: bytes | None = None) -> bytes:
    """What a server says in a refusal is left out, since it may repeat what it was sent."""
    asked = urllib.request.Request(url, body, {"User-Agent": f"pytest-gpuaccept/{__version__}", **headers})
    try:
        with _opener().open(asked, timeout=_TIMEOUT_S) as reply:
            return bytes(reply.read(_LONGEST_REPLY_BYTES))
    except urllib.error.HTTPError as error:
        said = f"it answered {error.code} {http.client.responses.get(error.code, '')}"
        lasting = error.code < 500 and error.code not in (408, 429)
        raise WebError(said, lasting=lasting, reply=_body_of(error)) from None
    except (http.client.HTTPException, ValueError) as error:
        raise WebError(f"its answer is not HTTP ({type(error).__name__})") from None
    except OSError as error:
        reason = getattr(error, "reason", error) if isinstance(error, urllib.error.URLError) else error
        if isinstance(reason, ssl.SSLCertVerificationError):
            said = f"its certificate is not trusted ({reason.verify_message}); SSL_CERT_FILE can name your own CA"
            raise WebError(said, lasting=True) from None
        raise WebError(str(getattr(reason, "strerror", None) or reason)) from None
