"""The starts of ClientHellos that were captured from real browsers."""

import pytest

from kvstore.net.browsers import is_browser

HELLOS = {
    "Chromium": "160301077801000774030304ee0ce3d72dcf3cb1680e78c7b2d7cce16ea7204b9dcb9c9ea527d841d1"
    "8d7b20124ab08a82963d1063a6999755dae334e9d9b2756a48ca1da467f22d7fa10d5d0020eaea",
    "Firefox": "160301075f0100075b03036efa098f930380e9b64b67da1c2674ed9fef5277fd5360712b51af239cd11"
    "2ff20c8c2cb5aedf070590f5ac19bb7dd513eddcc1e9592e545b6e132e104a07183820020130113031302c02bc02f"
    "cca9cca8c02cc030c00ac013c014009c009d002f0035010006f20000000e000c0000096c6f63616c686f737400170"
    "000ff01000100000a0010000e11ec001d00170018001901000101000b00020100002300000010000e000c02683208"
    "687474702f312e310005000501000000000022",
}


@pytest.mark.parametrize("name", HELLOS)
def test_a_browser_is_known_once_its_mark_has_arrived(name):
    hello = bytes.fromhex(HELLOS[name])
    assert [size for size in range(len(hello) + 1) if is_browser(hello[:size])] == [len(hello)]
