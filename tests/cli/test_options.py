import pytest
from click.testing import CliRunner

from kvstore.cli import main
from kvstore.server import serve


@pytest.fixture
def parse(monkeypatch):
    """Runs `kvstore serve` as far as its settings. A usage error comes back as its text."""
    started = []
    monkeypatch.setattr(serve, "serve", started.append)

    def parse(*flags, **variables):
        result = CliRunner().invoke(main, ["serve", *flags], env=variables, catch_exceptions=False)
        return started.pop() if result.exit_code == 0 else result.output

    return parse


def test_with_no_flags_it_is_node_1_alone_on_7400(parse):
    settings = parse()
    assert (settings.id, settings.peers, str(settings.data)) == (1, {}, "kvstore-data")
    assert (settings.url, settings.insecure) == ("http://127.0.0.1:7400", False)
    assert (settings.storage.history_ms, settings.storage.history_bytes_max) == (
        86_400_000,
        1 << 30,
    )


def test_flags_have_the_usual_spellings(parse):
    peers = "0=[::1]:7501, 7=db.example:7502,"
    settings = parse("--id", "0", "--peers", peers, "--history", "1.5m", "--history-size", "5 MB")
    assert (settings.id, settings.peers) == (0, {0: ("::1", 7501), 7: ("db.example", 7502)})
    assert (settings.storage.history_ms, settings.storage.history_bytes_max) == (90_000, 5_000_000)


def test_a_flag_is_also_a_variable_and_the_flag_wins(parse):
    variables = {"KVSTORE_ID": "4", "KVSTORE_PEER_LISTEN": "h:1", "KVSTORE_INSECURE": "false"}
    settings = parse(**variables)
    assert (settings.id, settings.peer_listen, settings.insecure) == (4, ("h", 1), False)
    assert parse("--id", "5", **variables).id == 5


@pytest.mark.parametrize(
    ("flag", "values"),
    [
        ("--id", ["-1", "one", str(2**53)]),
        ("--listen", ["7400", ":7400", "[]:7400", "h:0", "h:65536", "h:", "http://h:7400"]),
        ("--peers", ["h:1", "1=h", "-1=h:1", "1=h:1,1=h:2", "1=h:1,2=h:1"]),
        ("--history", ["24", "0s", "-1h", "1y", "nan"]),
        ("--history-size", ["0", "1 lot", "-1MB"]),
        ("--advertise-url", ["h:7400", "ftp://h", "http://", "http://[h", "http://h:port"]),
    ],
)
def test_a_bad_value_is_a_usage_error_that_names_its_flag(parse, flag, values):
    for value in values:
        assert f"Invalid value for '{flag}'" in str(parse(flag, value)), value


def test_an_ipv6_address_is_never_cut_into_a_host_and_a_port(parse):
    servers = parse("--ntp", "fd00::123, fd00::1:123,[fd00::2],[fd00::3]:4123,time.example").ntp
    assert [*map(str, servers)] == [
        *("[fd00::123]:123", "[fd00::1:123]:123", "[fd00::2]:123", "[fd00::3]:4123"),
        "time.example:123",
    ]
    for flags in ("--listen", "fd00::123"), ("--peers", "1=fd00::1:7500"), ("--ntp", "fd00:::1"):
        assert "[fd00::1]:7400" in parse(*flags)


def test_ntp_servers_are_polled_no_more_often_than_rfc_5905_expects(parse):
    assert parse("--ntp", "time.example").ntp_poll_ms == 64_000
