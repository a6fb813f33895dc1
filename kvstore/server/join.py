"""`serve --join`: ask a running cluster for a place in it."""

import asyncio
import logging
from ssl import SSLContext

import aiohttp

from kvstore.client.core.credentials import Credentials
from kvstore.server.settings import Settings, SettingsError
from kvstore_cluster import levels

log = logging.getLogger("kvstore")

_RETRY_S = 1


async def ask_to_join(settings: Settings) -> dict[int, str]:
    """Keep asking until this node is a member. Returns where each member is."""
    request = {"id": settings.id, "peer": settings.own_peer, "read_only": settings.read_only}
    url, last_problem = f"{settings.join}/v1/members", None
    headers = Credentials(settings.token or "", "").headers | {"KV-Level": str(levels.NEWEST)}
    timeout, certificates = aiohttp.ClientTimeout(total=10), settings.certificates
    async with aiohttp.ClientSession(timeout=timeout, headers=headers) as session:
        while True:
            tls = certificates.current.dialing if certificates else True
            try:
                if settings.cluster:
                    await _check_cluster(session, settings, tls)
                async with session.post(
                    url, json=request, ssl=tls, allow_redirects=False
                ) as response:
                    reply = await response.json()
                if response.ok:
                    return {member["id"]: member["peer"] for member in reply["members"]}
                problem = reply["error"]["message"]
                if response.status == 401:
                    problem += "; a node's first start needs an admin token in KVSTORE_TOKEN"
                if not reply["error"]["retryable"]:
                    raise SettingsError(f"cannot join {settings.join}: {problem}")
            except aiohttp.ClientSSLError as error:
                raise SettingsError(f"cannot join {settings.join}: {error}") from None
            except (aiohttp.ContentTypeError, ValueError, LookupError, TypeError):
                raise SettingsError(
                    f"cannot join {settings.join}: it is not a kvstore node"
                ) from None
            except aiohttp.ClientConnectorError as error:  # Its own text has a context's repr.
                problem = str(error.os_error)
            except (aiohttp.ClientError, TimeoutError) as error:
                problem = str(error) or "it does not answer"
            if problem != last_problem:
                log.warning("waiting to join %s: %s", settings.join, last_problem := problem)
            await asyncio.sleep(_RETRY_S)


async def _check_cluster(
    session: aiohttp.ClientSession, settings: Settings, tls: SSLContext | bool
) -> None:
    """Refuse to join another cluster than `--cluster`, which this node would then ignore."""
    async with session.get(f"{settings.join}/v1/status", ssl=tls, allow_redirects=False) as reply:
        found = (await reply.json())["cluster"] if reply.ok else None
    if found not in (None, wanted := f"{settings.cluster:016x}"):
        raise SettingsError(
            f"cannot join {settings.join}: it is of cluster {found}, but --cluster is {wanted}"
        )
