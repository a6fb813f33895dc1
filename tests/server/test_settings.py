"""These only check settings. Nothing here listens."""

from pathlib import Path

import pytest

from kvstore.api.addresses import Address
from kvstore.server.settings import Settings, SettingsError

LOOPBACK = Address("127.0.0.1", 7400)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0", "192.0.2.1"])
def test_every_port_beyond_loopback_needs_insecure(host):
    beyond = Address(host, 7500)
    for addresses in ({"listen": beyond}, {"peer_listen": beyond}, {"peers": {1: beyond}}):
        settings = {"id": 1, "data": Path(), "listen": LOOPBACK} | addresses
        with pytest.raises(SettingsError, match="--insecure"):
            Settings(**settings).check()
        Settings(**settings, insecure=True).check()


@pytest.mark.parametrize("host", ["127.0.0.1", "127.1.2.3", "::1", "localhost"])
def test_loopback_has_many_spellings(host):
    Settings(1, Path(), Address(host, 7400)).check()


def test_clients_are_never_told_a_wildcard_address():
    peers = {1: Address("db1.example", 7500)}
    settings = Settings(1, Path(), Address("0.0.0.0", 7400), peers=peers)
    assert settings.url == "http://db1.example:7400"
    assert "db1.example" in settings.host_names
    assert Settings(1, Path(), Address("::1", 7400)).url == "http://[::1]:7400"
