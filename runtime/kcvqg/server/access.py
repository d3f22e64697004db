"""Who may use the server."""

import re
from collections.abc import Sequence
from contextlib import suppress
from hmac import compare_digest
from ipaddress import ip_address

from kcvqg.errors import KcvqgError

TOKEN_VARIABLE, TOKEN_LENGTH = "KCVQG_TOKEN", 16
HOST = re.compile(r"([\w.-]+|\[[\da-f:.]+\])(?::\d+)?", re.ASCII)
ORIGIN = re.compile(rf"[a-z][a-z\d+.-]*://{HOST.pattern}", re.ASCII)


class Access:
    """The address to listen on, the token, and the further host names and origins that are let in."""

    def __init__(
        self,
        address: str = "127.0.0.1",
        token: str | None = None,
        hosts: Sequence[str] = (),
        origins: Sequence[str] = (),
    ) -> None:
        try:
            self.address = ip_address("127.0.0.1" if address == "localhost" else address)
        except ValueError:
            raise KcvqgError(f"--host is an IP address, such as 127.0.0.1, not {address!r}") from None
        self._token = token
        self._hosts = {"localhost", str(self.address), *map(_name, hosts)}
        self.origins = [origin.lower().removesuffix("/") for origin in origins]
        if None in self._hosts:
            raise KcvqgError("--allow-host is a name or an address, such as kiosk.local or [fd00::1]")
        if not all(map(ORIGIN.fullmatch, self.origins)):
            raise KcvqgError("--allow-origin is a scheme, a host and a port, such as http://localhost:3000")
        if token is not None and not re.fullmatch(rf"[!-~]{{{TOKEN_LENGTH},}}", token):
            raise KcvqgError(
                f"a token is {TOKEN_LENGTH} or more ASCII characters without spaces: "
                "make one with `openssl rand -hex 24`"
            )
        # Another name for a loopback server means that a proxy brings other machines' requests.
        if token is None and (hosts or not self.address.is_loopback):
            raise KcvqgError(
                f"{'--allow-host' if hosts else f'--host {address}'} lets other machines in, "
                f"so it needs a token: set {TOKEN_VARIABLE} or give --token-file"
            )

    def knows_host(self, host: str, arrived_at: str) -> bool:
        """A page that has pointed its own name at this machine still sends that name as the Host."""
        name = _name(host)
        with suppress(ValueError):
            if ip_address(name or "").is_loopback:
                return True
        return name == arrived_at or name in self._hosts

    def knows_origin(self, origin: str, host: str) -> bool:
        return origin in (f"http://{host}", f"https://{host}", *self.origins)

    def accepts(self, token: str) -> bool:
        return self._token is None or compare_digest(token.encode(), self._token.encode())


def _name(host: str) -> str | None:
    match = HOST.fullmatch(host.lower())
    return match[1].strip("[]") if match else None
