"""What the NTP client believes, and how often it asks."""

from random import Random

import pytest
from pytest import approx

from kvstore_cluster.clocks.ntp import NtpClient
from tests.cluster.clocks.packets import answer

NOW_MS = 1_800_000_000_000
WRAP_MS = (2**32 - 2_208_988_800) * 1000  # In February 2036.


def client(names="a", poll_ms=16_000):
    return NtpClient(list(names), poll_ms, Random(0))


def poll(ntp, name="a", unix_ms=NOW_MS, round_trip_ms=2, **fields):
    ntp.on_packet(name, answer(ntp.request(name, 0), unix_ms, **fields), round_trip_ms)


def test_a_request_is_a_bare_version_4_client_packet():
    request = client().request("a", 0)
    assert len(request) == 48 and request[:40] == b"\x23" + bytes(39)


@pytest.mark.parametrize("unix_ms", [NOW_MS, WRAP_MS - 0.5, WRAP_MS + 1e9])
def test_an_answer_gives_the_time_on_both_sides_of_2036(unix_ms):
    poll(ntp := client(), unix_ms=unix_ms, held_ms=1, round_trip_ms=3, doubt_s=0.25)
    assert ntp.estimate(3) == approx((unix_ms - 1, 251, 3), abs=0.01)


@pytest.mark.parametrize(
    "flaw",
    [
        {"stratum": 0, "code": b"INIT"},
        {"stratum": 16},
        {"leap": 3},
        {"doubt_s": 2},
        {"mode": 5},
        {"held_ms": -1},
        {"held_ms": 3_600_000},
        {"round_trip_ms": 10_000},
    ],
    ids=str,
)
def test_a_flawed_answer_is_not_used(flaw):
    poll(ntp := client(), **flaw)
    assert ntp.estimate(10_000) is None


def test_a_server_that_raises_the_alarm_is_dropped_until_it_recovers():
    poll(ntp := client(), leap=1)
    assert ntp.estimate(2)
    poll(ntp, leap=3)
    poll(ntp, leap=3)
    assert ntp.estimate(2) is None and len(ntp.notes) == 1
    poll(ntp)
    assert ntp.estimate(2)


def test_only_the_first_answer_to_the_latest_request_counts():
    ntp = client()
    ntp.on_packet("a", answer(bytes(48), NOW_MS), 0)
    old, request = ntp.request("a", 0), ntp.request("a", 0)
    ntp.on_packet("a", answer(old, NOW_MS), 1)
    ntp.on_packet("a", answer(old, NOW_MS, stratum=0, code=b"DENY"), 1)
    assert ntp.estimate(1) is None
    ntp.on_packet("a", answer(request, NOW_MS), 2)
    ntp.on_packet("a", answer(request, NOW_MS + 5000), 2)
    assert ntp.estimate(2).offset_ms == approx(NOW_MS - 1, abs=0.01)
    assert ntp.request("a", 3)


def test_no_packet_raises():
    ntp, random = client(), Random(0)
    for size in [*range(60), *[48] * 1000]:
        packet = bytearray(random.randbytes(max(size, 48)))
        packet[0], packet[24:32] = 0x24, ntp.request("a", 0)[40:]
        ntp.on_packet("a", bytes(packet[:size]), 1)
        assert ntp.estimate(1) is None


@pytest.mark.parametrize("code", [b"DENY", b"RSTR"])
def test_a_server_that_refuses_is_never_asked_again(code):
    poll(ntp := client())
    poll(ntp, stratum=0, leap=3, code=code)
    assert ntp.request("a", 0) is None and ntp.estimate(2) is None


@pytest.mark.parametrize(("poll_s", "slowed_s"), [(16, 32), (1000, 1024), (3600, 3600)])
def test_a_server_that_says_slow_down_is_obeyed(poll_s, slowed_s):
    poll(ntp := client(poll_ms=poll_s * 1000), stratum=0, leap=3, code=b"RATE")
    assert ntp.pause_ms("a") == slowed_s * 1000 and ntp.estimate(2) is None


def test_polling_starts_with_a_burst_and_backs_off_from_silence():
    ntp, pauses = client(), []
    for answered in [True] * 5 + [False] * 8 + [True]:
        poll(ntp) if answered else ntp.request("a", 0)
        pauses.append(ntp.pause_ms("a") / 1000)
    assert pauses == [2, 2, 2, 16, 16, 16, 16, 16, 16, 32, 64, 128, 128, 16]


def test_a_falseticker_is_not_believed_for_answering_first_or_last():
    poll(ntp := client("abc"), "c", NOW_MS + 5000)
    assert ntp.estimate(2) is None
    for name in "ab":
        poll(ntp, name)
    assert ntp.estimate(2).offset_ms == approx(NOW_MS, abs=2)
    for name in "ab" * 5:
        ntp.request(name, 0)
    assert ntp.estimate(2) is None
