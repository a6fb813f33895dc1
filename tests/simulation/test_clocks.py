"""The cluster's clock, on machines whose own drift, disagree and jump."""

from statistics import fmean

import pytest

from kvstore.api.operations import Command, Expiry, Put, ValueType
from kvstore_cluster.clocks import hybrid
from kvstore_cluster.clocks.discipline import FOLLOWING_SLEW
from kvstore_cluster.sim.network import Weather
from kvstore_cluster.sim.scheduler import Clock
from kvstore_cluster.timers import Timers
from tests.simulation.simulation import Simulation
from tests.simulation.story import cluster, get, put, said
from tests.simulation.time_servers import TimeServers

HOUR_MS, YEARS_MS = 3_600_000, 1e11
DELAY_MS_MAX = 0.7  # Each way, at random; and each end takes up to 0.2 ms to wake.
ROUND_TRIP_MS = DELAY_MS_MAX + 0.2  # On average.
ROUNDING_MS = 0.002  # Of floats as large as Unix time.


def drifting(seed=0, walls_ms=(0, 2000, 700), rates=(1 + 1e-4, 1, 1 - 1e-4), **options):
    sim = Simulation(seed, len(walls_ms), **options)
    sim.network.weather = Weather(DELAY_MS_MAX)
    for server, wall_ms, rate in zip(sim, walls_ms, rates, strict=True):
        server.clock.wall_offset_ms += wall_ms
        server.clock.rate = rate
    return sim


def with_ntp(sim, false_by_ms):
    """Three servers, of which one is wrong; and the true time, a minute from every node's."""
    true, false = Clock(sim.scheduler), Clock(sim.scheduler)
    true.wall_offset_ms += 60_000
    false.wall_offset_ms += 60_000 + false_by_ms
    return TimeServers(sim, {"false": false, "a": true, "b": true}, poll_ms=500), true


def average(*servers):
    return lambda: fmean(server.clock.wall_ms for server in servers)


def age_ms(server):
    """How long ago it last read its clock."""
    return server.clock.monotonic_ms - server.member.context.now_ms


def time_of(server):
    return server.member.context.clock_ms + age_ms(server)


def sources(sim):
    return {server.member.discipline.source for server in sim}


def wait_for_intervals(sim):
    sim.run_until(lambda: all(server.member.discipline.interval() for server in sim))


def observe(sim, duration_ms, reference=None):
    """Checks that no clock steps and no interval misses. Returns the worst spread and width."""
    spread_ms = width_ms = 0
    step_ms, servers = 10, [server for server in sim if server.up]
    for _ in range(duration_ms // step_ms):
        before = [
            server.member.context.clock_ms - server.member.context.now_ms for server in servers
        ]
        sim.run_for(step_ms)
        for server, offset_ms in zip(servers, before, strict=True):
            context = server.member.context
            most_ms = FOLLOWING_SLEW * (step_ms + sim.timers.tick_ms)
            assert abs(context.clock_ms - context.now_ms - offset_ms) <= most_ms + ROUNDING_MS
            earliest_ms, latest_ms = server.member.discipline.interval()
            width_ms = max(width_ms, latest_ms - earliest_ms)
            if reference:
                then_ms = reference() - age_ms(server)
                assert earliest_ms - ROUNDING_MS <= then_ms <= latest_ms + ROUNDING_MS
        times = [time_of(server) for server in servers]
        spread_ms = max(spread_ms, max(times) - min(times))
    return spread_ms, width_ms


def assert_settles(sim, reference):
    wait_for_intervals(sim)
    observe(sim, 2000, reference)
    spread_ms, width_ms = observe(sim, 10_000, reference)
    assert spread_ms <= 1 and width_ms <= 2 * ROUND_TRIP_MS + 1


@pytest.mark.parametrize("seed", range(2))
def test_drifting_clocks_settle_on_their_average(seed):
    sim = drifting(seed).start()
    assert_settles(sim, average(*sim))
    assert sources(sim) == {"berkeley"}


@pytest.mark.parametrize("false_by_ms", [HOUR_MS, 1.5])
def test_drifting_clocks_settle_on_ntp_despite_a_falseticker(false_by_ms):
    _, true = with_ntp(sim := drifting(), false_by_ms)
    assert_settles(sim.start(), lambda: true.wall_ms)
    assert sources(sim) == {"ntp"}


def test_the_interval_holds_through_late_packets_and_elections():
    sim = drifting().start()
    wait_for_intervals(sim)
    sim.network.weather = Weather(20, 0.1, 0.1, stragglers=0.2, straggle_ms_max=300)
    observe(sim, 3000, average(*sim))
    with sim.network.hold(lambda packet: packet.sender == 3):
        observe(sim, 1500, average(*sim))
    observe(sim, 3000, average(*sim))
    assert all(server.epoch > 1 for server in sim)


def test_a_new_primary_waits_for_every_clock_before_it_averages():
    sim = drifting().start()
    sim.run_for(4000)
    with sim.network.drop(lambda packet: packet[:3] == (1, 2, "TellTime")):
        sim.servers[3].member.start_leaving()
        observe(sim, 1000, average(*sim))
        assert sim.primary.id == 2


def test_the_first_average_is_not_taken_from_one_slow_exchange():
    sim = drifting()
    with sim.network.drop(lambda packet: packet.kind == "TellTime" and packet[:2] != (1, 3)):
        with sim.network.hold(lambda packet: packet[:3] == (1, 3, "TellTime")) as slow:
            sim.start().run_for(1000)
            del slow.kept[1:]
        late = sim.network.drop(lambda packet: packet[:3] == (1, 3, "TellTime"))
    with late:
        sim.run_for(300)
    wait_for_intervals(sim)
    assert abs(time_of(sim.primary) - average(*sim)()) < 5


def test_when_ntp_falls_silent_the_nodes_slew_together_toward_berkeley_and_back():
    servers, true = with_ntp(sim := drifting(), HOUR_MS)
    wait_for_intervals(sim.start())
    servers.silent = {"a", "b"}  # The falseticker is the last to go.
    observe(sim, 3000)
    assert sources(sim) == {"berkeley"}
    servers.silent.add("false")
    assert observe(sim, 3000, average(*sim))[0] <= 1
    assert 3 < true.wall_ms - time_of(sim.primary) < 7
    servers.silent.clear()
    observe(sim, 4500)
    assert sources(sim) == {"ntp"}
    observe(sim, 500, lambda: true.wall_ms)


@pytest.mark.parametrize("jump_ms", [HOUR_MS, -HOUR_MS])
@pytest.mark.parametrize("node", [1, 3])
def test_a_wall_clock_that_jumps_moves_nobodys_time_and_ends_no_ttl(node, jump_ms):
    sim, one, *_ = cluster()
    sim.wait(one.write(Command(Put(b"k", b"v", ValueType.TEXT, Expiry(2000)))))
    wait_for_intervals(sim)
    sim.servers[node].clock.wall_offset_ms += jump_ms
    observe(sim, 1500, average(sim.servers[2]))
    assert get(one, b"k") and all(abs(time_of(s) - sim.servers[2].clock.wall_ms) < 1 for s in sim)
    sim.run_for(700)
    assert get(one, b"k") is None


def test_timestamps_rise_when_all_clocks_go_back_and_then_one_goes_years_ahead():
    sim, one, two, three = cluster()
    put(one, b"k", b"1")
    for server in sim:
        server.kill()
        server.clock.wall_offset_ms -= HOUR_MS
    latest = max(entry.hlc for entry in sim.referee.entries.values())
    sim.start().settle()
    put(one, b"k", b"2")
    assert sim.primary.member.log.tip.hlc > latest
    wait_for_intervals(sim)
    assert all(time_of(server) >= hybrid.wall_ms(latest) for server in sim)

    lead_ms, started_ms = time_of(one) - one.clock.wall_ms, sim.scheduler.now_ms
    three.kill()
    three.clock.wall_offset_ms += YEARS_MS
    three.start()
    sim.run_until(lambda: three.leading)
    put(three, b"k", b"3")
    assert said(three, "ahead of the cluster's")
    slewed_ms = (sim.scheduler.now_ms - started_ms) / 1000 + 2
    for time_ms in *map(time_of, sim), hybrid.wall_ms(three.member.log.tip.hlc):
        assert abs(time_ms - two.clock.wall_ms - lead_ms) < slewed_ms + 10
    timestamps = [entry.hlc for _, entry in sorted(sim.referee.entries.items())]
    assert timestamps == sorted(set(timestamps))


def test_two_nodes_that_disagree_take_the_earlier_time_and_then_take_writes():
    sim, one, two, three = cluster()
    for server in sim:
        server.kill()
    three.clock.wall_offset_ms += YEARS_MS
    one.start()
    three.start()
    put(one, b"k", b"v")
    sim.run_until(lambda: three.member.context.clock_is_set)
    assert abs(time_of(three) - two.clock.wall_ms) < 5


def test_a_primary_that_has_heard_no_other_clock_does_not_trust_its_own():
    sim = drifting(walls_ms=(0, 0, YEARS_MS))
    with sim.network.drop(lambda packet: packet.kind == "TellTime"):
        sim.start().run_for(3000)
    put(sim.primary, b"k", b"v")
    assert abs(time_of(sim.primary) - sim.servers[1].clock.wall_ms) < 5


def test_a_primary_does_not_set_its_clock_by_one_slow_exchange():
    sim, one, two, three = cluster()
    wait_for_intervals(sim)
    two.kill()
    three.kill()
    with sim.network.hold(lambda packet: packet[:3] == (3, 1, "AskTime")) as slow:
        three.start()
        sim.run_until(lambda: three.leading)
        sim.run_for(1000)
        del slow.kept[1:]
    sim.run_until(lambda: three.member.context.clock_is_set)
    assert abs(time_of(three) - time_of(one)) < 5


def test_clocks_are_set_however_slow_the_heartbeat():
    sim = drifting(timers=Timers(heartbeat_ms=4000, timeout_ms=32_000)).start()
    sim.run_for(120_000)
    assert all(abs(time_of(server) - average(*sim)()) < 5 for server in sim)


@pytest.mark.parametrize("by_election", [False, True], ids=["handed over", "elected"])
def test_a_node_that_ran_ahead_in_a_partition_ends_no_ttl_early_as_primary(by_election):
    sim, one, two, three = cluster()
    wait_for_intervals(sim)
    due_ms = sim.scheduler.now_ms + 20_000
    sim.wait(one.write(Command(Put(b"k", b"v", ValueType.TEXT, Expiry(20_000)))))
    with sim.network.isolate(three.id):
        if by_election:
            two.kill()  # So that no entry is made without node 3, and it can win at once.
        sim.run_for(1000)
        three.clock.monotonic_offset_ms += 60_000  # As after days of drift.
        sim.run_for(1000)
        slow = sim.network.hold(lambda packet: packet.kind == "AskTime")
    with slow:
        sim.run_for(1000)
        assert three.leading == by_election
    sim.run_until(lambda: three.leading)
    put(three, b"other", b"v")
    assert said(three, "ahead while out of touch")
    assert abs(hybrid.wall_ms(three.member.log.tip.hlc) - one.clock.wall_ms) < 250
    sim.run_for(due_ms - 250 - sim.scheduler.now_ms)
    assert get(one, b"k") == b"v"
    sim.run_for(750)
    assert get(one, b"k") is None


def test_an_expiry_that_a_fast_primary_could_not_commit_is_not_passed_to_the_next():
    sim, one, two, three = cluster()
    wait_for_intervals(sim)
    due_ms = sim.scheduler.now_ms + 3000
    sim.wait(three.write(Command(Put(b"k", b"v", ValueType.TEXT, Expiry(3000)))))
    with sim.network.isolate(three.id):
        tip = three.member.log.tip.index
        three.clock.monotonic_offset_ms += 5000
        sim.run_until(lambda: two.leading)
        assert three.member.log.tip.index > tip  # It did propose the expiry.
    sim.run_for(due_ms - 250 - sim.scheduler.now_ms)
    assert get(one, b"k") == b"v"


@pytest.mark.parametrize("answers_again", [True, False])
def test_one_slow_ntp_answer_does_not_set_the_clock(answers_again):
    sim = drifting(walls_ms=(0, 0, 0))
    true = Clock(sim.scheduler)
    true.wall_offset_ms += 60_000 if answers_again else 0
    servers = TimeServers(sim, {"a": true}, poll_ms=16_000)
    servers.queued_ms = 1000
    sim.start().run_for(10)
    servers.queued_ms, servers.silent = 0, set() if answers_again else {"a"}
    put(sim.servers[1], b"k", b"v")
    assert abs(time_of(sim.primary) - true.wall_ms) < 5
