"""The directory that `kvstore init` keeps: a CA, an admin token, and nodes' and clients' folders.

Each function makes all its files in memory first, so that bad input leaves nothing behind. They
raise `ValueError` or `OSError`.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from secrets import token_hex

from kvstore.api.addresses import PEER_PORT_OFFSET, Address
from kvstore.api.certificate_names import token_named
from kvstore.api.secrets import new_token, token_hash
from kvstore.setup import settings_file
from kvstore.setup.authority import Authority, hosts_of, new_key

_SECRETS = ("ca-key.pem", "admin.token", "key.pem")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")  # For a health check on the node's own machine.


def create(root: Path, hosts: Sequence[Address], names: Sequence[str], expiry: timedelta) -> None:
    """The nodes get the ids from 1 up. `hosts` are where they serve clients."""
    if root.exists() and any(root.iterdir()):
        raise ValueError(f"{root} is not empty; name a new directory, or give --add or --renew")
    _check_distinct([*hosts, *map(_peer_address, hosts)])
    authority, token = Authority.create(), new_token()
    files = {
        "ca.pem": authority.certificate,
        "ca-key.pem": authority.key,
        "admin.token": f"{token}\n".encode(),
    }
    shared = {
        "KVSTORE_PEERS": ",".join(f"{n}={_peer_address(at)}" for n, at in enumerate(hosts, 1)),
        "KVSTORE_ADMIN_TOKEN_HASH": token_hash(token),
    }
    for node, host in enumerate(hosts, 1):
        files |= _node_files(authority, node, host, names, expiry, shared)
    _write_new(root, files)


def add(root: Path, host: Address, names: Sequence[str], expiry: timedelta) -> int:
    """Make the folder of a node that joins through the newest one before it. Returns its id."""
    authority, folders = _open(root)
    known = [settings_file.read(folder / "settings.env") for folder in folders.values()]
    try:
        urls = [settings["KVSTORE_ADVERTISE_URL"] for settings in known]
        admin = known[-1]["KVSTORE_ADMIN_TOKEN_HASH"]
    except KeyError as error:
        raise ValueError(f"the settings of a node in {root} lack {error}") from None
    node = max(folders) + 1
    # A node that replaces another has its address, and cannot join through itself.
    if not (others := [url for url in urls if url != f"https://{host}"]):
        raise ValueError(f"{host} is the address of the only node")
    shared = {
        "KVSTORE_PEERS": f"{node}={_peer_address(host)}",
        "KVSTORE_JOIN": others[-1],
        "KVSTORE_ADMIN_TOKEN_HASH": admin,
    }
    names = [*filter(None, known[-1].get("KVSTORE_ALLOW_HOST", "").split(",")), *names]
    _write_new(root, _node_files(authority, node, host, names, expiry, shared))
    return node


def add_client(root: Path, name: str, token_id: int, expiry: timedelta) -> Path:
    """Make the folder of a client that stands for an access token. Returns its path."""
    authority, _ = _open(root)
    is_file_name = re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII)
    folder = root / "clients" / (name if is_file_name else f"{token_id:016x}")
    if folder.exists():
        raise ValueError(f"{folder} exists; give --renew, or delete it to make another certificate")
    key = new_key()
    certificate = authority.issue_client(token_id, key, expiry)
    _write_new(folder, {"cert.pem": certificate, "key.pem": key, "ca.pem": authority.certificate})
    return folder


def urls_of(root: Path) -> list[str]:
    """Where the nodes serve clients."""
    known = (settings_file.read(folder / "settings.env") for folder in _open(root)[1].values())
    return [url for settings in known if (url := settings.get("KVSTORE_ADVERTISE_URL"))]


def renew(root: Path, expiry: timedelta) -> list[Path]:
    """Keys are kept, so a node never finds a certificate and a key that do not match."""
    authority, folders = _open(root)
    nodes = {folder / "cert.pem": node for node, folder in folders.items()}
    renewed = {}
    for path in (*nodes, *sorted(root.glob("clients/*/cert.pem"))):
        key = path.with_name("key.pem").read_bytes()
        try:
            names = hosts_of(path.read_bytes())
            if path in nodes:
                renewed[path] = authority.issue(nodes[path], names, key, expiry)
            elif token_id := token_named(names):
                renewed[path] = authority.issue_client(token_id, key, expiry)
            else:
                raise ValueError("it names no access token")
        except ValueError as error:
            raise ValueError(f"cannot renew {path}: {error}") from None
    for path, certificate in renewed.items():
        _write(draft := path.with_name(f".cert-{token_hex(4)}"), certificate)
        draft.replace(path)
    return list(renewed)


def _open(root: Path) -> tuple[Authority, dict[int, Path]]:
    found = [re.fullmatch(r"node([0-9]{1,15})", path.name) for path in root.iterdir()]
    folders = {int(match[1]): root / match[0] for match in found if match}
    if not folders:
        raise ValueError(f"{root} was not made by `kvstore init`: it has no node's folder")
    authority = Authority((root / "ca.pem").read_bytes(), (root / "ca-key.pem").read_bytes())
    return authority, dict(sorted(folders.items()))


def _node_files(
    authority: Authority,
    node: int,
    host: Address,
    names: Sequence[str],
    expiry: timedelta,
    shared: Mapping[str, str],
) -> dict[str, bytes]:
    listen = Address(_interface(host.host), host.port)
    settings = {
        "KVSTORE_ID": node,
        "KVSTORE_DATA": "data",
        "KVSTORE_LISTEN": listen,
        "KVSTORE_PEER_LISTEN": _peer_address(listen),
        "KVSTORE_ADVERTISE_URL": f"https://{host}",
        **({"KVSTORE_ALLOW_HOST": ",".join(dict.fromkeys(names))} if names else {}),
        **shared,
        "KVSTORE_TLS_CERT": "cert.pem",
        "KVSTORE_TLS_KEY": "key.pem",
        "KVSTORE_TLS_CA": "ca.pem",
    }
    key = new_key()
    files = {
        "settings.env": settings_file.render(settings),
        "cert.pem": authority.issue(node, [host.host, *names, *_LOOPBACK], key, expiry),
        "key.pem": key,
        "ca.pem": authority.certificate,
    }
    return {f"node{node}/{name}": content for name, content in files.items()}


def _interface(host: str) -> str:
    """Where to listen: on loopback if `host` is, or else everywhere, as it may be behind NAT."""
    with suppress(ValueError):
        if ip_address(host).is_loopback:
            return host
    return "127.0.0.1" if host == "localhost" else "::"


def _peer_address(host: Address) -> Address:
    return Address(host.host, host.port + PEER_PORT_OFFSET)


def _check_distinct(addresses: Sequence[Address]) -> None:
    for address in addresses:
        if addresses.count(address) > 1:
            raise ValueError(
                f"two nodes would use {address}; each takes its port, and that + {PEER_PORT_OFFSET}"
            )


def _write_new(root: Path, files: Mapping[str, bytes]) -> None:
    """All or none, so that after a signal or a full disk the command can be run again."""
    paths = [root / name for name in files]
    new = {it for path in paths for it in (path, *path.parents) if not os.path.lexists(it)}
    try:
        for path, content in zip(paths, files.values(), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            _write(path, content)
    except BaseException:
        for path in sorted(new, reverse=True):  # A folder comes after what is in it.
            with suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()
        raise


def _write(path: Path, content: bytes) -> None:
    """Never over another file, and a secret is private from its first byte."""
    mode = 0o600 if path.name in _SECRETS else 0o644
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
