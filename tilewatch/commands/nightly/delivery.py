"""Posts to a webhook. Its address is a secret, so nothing is quoted or logged that may repeat it."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, ProtocolError, ReadTimeoutError
from urllib3.util import parse_url

from tilewatch.commands.nightly.chat_services import Body, Message, service_at
from tilewatch.model.version import __version__

_TIMEOUT_SECONDS = 10
_SECONDS_BETWEEN_POSTS = 1.0  # the limit of Slack and Google Chat
_LONGEST_WAIT_SECONDS = 60
_TRIES = 5
_REPLY_BYTES = 1000
# Discord refuses some libraries' own User-Agent.
_HEADERS = {"User-Agent": f"tilewatch/{__version__}"}
# How Teams' connectors, and services that copy Slack's format, refuse a message under status 200.
_REFUSAL = re.compile(rb'^(Webhook|Microsoft Teams)[\w ]* (failed|error)|^\s*\{\s*"(ok|success)":\s*false')


@dataclass(frozen=True)
class Failure:
    cause: str
    stops_all: bool = False  # it had nothing to do with the message, so the next would fare no better


class Webhook:
    def __init__(self, address: str, service_name: str | None) -> None:
        self.service = service_at(address, service_name)
        parts = urlsplit(address)
        query = "&".join(filter(None, [parts.query, self.service.query]))
        self._address = parts._replace(query=query).geturl()
        self._has_posted = False

    def post(self, message: Message) -> Failure | None:
        body, wait = self.service.request(message), _SECONDS_BETWEEN_POSTS if self._has_posted else 0
        self._has_posted = True
        for _ in range(_TRIES):
            time.sleep(wait)
            try:
                response, reply = self._exchange(body)
            except (HTTPError, OSError, ValueError) as error:
                was_sent = isinstance(error, ProtocolError | ReadTimeoutError)
                return Failure(type(error).__name__, stops_all=not was_sent)
            if response.status != HTTPStatus.TOO_MANY_REQUESTS:
                return self._refusal(response, reply)
            wait = max(self._seconds(response.headers.get("Retry-After", "")), _SECONDS_BETWEEN_POSTS)
            if wait > _LONGEST_WAIT_SECONDS:
                break
        return Failure(f"HTTP status {HTTPStatus.TOO_MANY_REQUESTS}", stops_all=True)

    def _exchange(self, body: Body) -> tuple[urllib3.BaseHTTPResponse, bytes]:
        with _without_logging(), _pool_for(self._address) as pool:
            response = pool.request(
                "POST",
                self._address,
                json=body,
                headers=_HEADERS,
                timeout=_TIMEOUT_SECONDS,
                retries=False,
                redirect=False,  # it would be followed without the message
                preload_content=False,
            )
            reply = b""
            with suppress(HTTPError, OSError):  # then the status is all that there is to go by
                reply = response.read1(_REPLY_BYTES)
            response.close()
        return response, reply

    def _refusal(self, response: urllib3.BaseHTTPResponse, reply: bytes) -> Failure | None:
        if response.get_redirect_location():
            return Failure("it redirects")
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            return Failure(f"HTTP status {response.status}")
        if _REFUSAL.match(reply) or not re.match(self.service.receipt, reply):
            return Failure(f"HTTP status {response.status}, but its reply is no receipt")
        return None

    def _seconds(self, retry_after: str) -> float:
        if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
            with suppress(InvalidHeader):
                return urllib3.Retry().parse_retry_after(retry_after)  # a date
            return 0
        # Before version 8, which includes the address that it hands out, Discord gives milliseconds.
        # Seconds have been seen there too, so a number that is a bearable wait is taken for those.
        is_old_discord = self.service.name == "discord" and not re.search(r"/v([89]|\d\d)/", self._address)
        number = float(retry_after)
        return number / 1000 if is_old_discord and number > _LONGEST_WAIT_SECONDS else number


@contextmanager
def _without_logging() -> Iterator[None]:
    """urllib3 logs each path, which a program that calls `tilewatch.run` may be printing."""
    logger = logging.getLogger("urllib3")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _pool_for(address: str) -> urllib3.PoolManager:
    """urllib3 itself does not look for a proxy in the environment."""
    url = parse_url(address)
    if not (proxy := getproxies().get(url.scheme or "")) or proxy_bypass(url.netloc or ""):
        return urllib3.PoolManager()
    via = parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=via.auth and unquote(via.auth))
    return urllib3.ProxyManager(via.url, proxy_headers=login)
