"""Point this process's Prefect client at the configured server, or else at the built-in one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from prefect.client.orchestration import get_client
from prefect.context import refresh_global_settings_context
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings

from covidscreen_flows.server.process import PrefectError, ServerProcess


def configured_url() -> str | None:
    return get_current_settings().api.url or None


def printable(url: str) -> str:
    return str(httpx.URL(url).copy_with(userinfo=b""))


@contextmanager
def connected(server: ServerProcess) -> Iterator[None]:
    """Processes started inside the block reach the same server."""
    if url := configured_url():
        server.stop()
        check_server(url)
    else:
        _use(server)
    try:
        yield
    finally:
        # They would flush at exit, when the built-in server has gone.
        APILogWorker.drain_all(timeout=5)
        EventsWorker.drain_all(timeout=5)


def check_server(url: str) -> None:
    """Make one request that needs the credentials."""
    try:
        with (
            temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}),
            get_client(sync_client=True, httpx_settings={"timeout": 15}) as client,
        ):
            client.read_flows(limit=1)
    except httpx.HTTPStatusError as error:
        raise PrefectError(
            f"The Prefect server at {printable(url)} answered {error.response.status_code} "
            f"{error.response.reason_phrase}. Check PREFECT_API_URL, which ends in /api, and "
            "PREFECT_API_AUTH_STRING or PREFECT_API_KEY."
        ) from None
    except httpx.HTTPError as error:
        raise PrefectError(
            f"Cannot reach the Prefect server at {printable(url)}: {error}. Start it, or unset "
            "PREFECT_API_URL to use the built-in one."
        ) from None


def _use(server: ServerProcess) -> None:
    url = server.wait_until_ready()
    # A hospital's web proxy cannot reach this machine's loopback, and must not see the secret.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ.update(
        no_proxy=",".join(filter(None, [direct, httpx.URL(url).host])),
        PREFECT_API_URL=url,
        PREFECT_API_AUTH_STRING=server.auth,
        PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED="false",
    )
    refresh_global_settings_context()
