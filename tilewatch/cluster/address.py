"""A cluster runs whatever its clients send, so nothing beyond loopback is reached or served without TLS."""

from contextlib import suppress
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from distributed import Security

from tilewatch.model.errors import TilewatchError
from tilewatch.model.machine import is_loopback

_USUAL_PORT = 8786

Role = Literal["client", "worker"]


class Endpoint(NamedTuple):
    protocol: str
    host: str
    port: int
    security: Security

    @property
    def address(self) -> str:
        return f"{self.protocol}://{bracketed(self.host)}:{self.port}"


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def scheduler_at(written: str, role: Role) -> Endpoint:
    """From `HOST`, `HOST:PORT`, or either after `tcp://` or `tls://`."""
    protocol, _, place = written.strip().casefold().rpartition("://")
    host, port = _host_and_port(place.removesuffix("/"))
    if not host or protocol not in ("", "tcp", "tls"):
        raise TilewatchError(
            f"{written[:100]!r} is not a scheduler's address; write it like tcp://127.0.0.1:8786 or "
            f"tls://HOST:8786{', or write local' * (role == 'client')}"
        )
    security = Security()
    has_tls = security.tls_ca_file and getattr(security, f"tls_{role}_cert")
    if protocol == "tls" or (has_tls and not protocol):
        if not has_tls:
            raise TilewatchError(f"tls:// needs Dask's TLS settings. {_how_to_set_tls(role)}")
        return Endpoint("tls", host, port, _checked(role))
    if not is_loopback(host):
        raise refusal(host, role)
    return Endpoint("tcp", host, port, security)


def refusal(host: str, role: Role) -> TilewatchError:
    return TilewatchError(
        f"{host} is not a loopback address, and a cluster runs whatever it is sent, so it needs TLS. "
        f"Give the scheduler as tls://HOST:PORT. {_how_to_set_tls(role)}"
    )


def why_unconnected(error: BaseException) -> str:
    """Dask wraps the system's words in several errors of its own."""
    while error.__cause__:
        error = error.__cause__
    is_silent = isinstance(error, TimeoutError) or not str(error)
    return "no reply in time" if is_silent else str(error).rpartition(">: ")[2]


def _host_and_port(place: str) -> tuple[str, int]:
    """The host is empty if there is more or less to it."""
    with suppress(ValueError):
        parts = urlsplit(f"//{place}")
        if parts.netloc == place and "@" not in place and " " not in place and parts.port != 0:
            return parts.hostname or "", parts.port or _USUAL_PORT
    return "", 0


def _checked(role: Role) -> Security:
    security = Security(require_encryption=True)
    try:
        security.get_connection_args(role)
    except OSError as error:
        raise TilewatchError(f"cannot load the TLS files: {error}. {_how_to_set_tls(role)}") from None
    return security


def _how_to_set_tls(role: Role) -> str:
    return f"In Dask's configuration, set ca-file, {role}.cert and {role}.key under distributed.comm.tls."
