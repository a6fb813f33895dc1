"""The simulated disk and network are as treacherous as they claim, and no more."""

from random import Random

from kvstore_cluster.sim.disk import Disk
from kvstore_cluster.sim.network import Network, Packet, Weather
from kvstore_cluster.sim.scheduler import Scheduler


def after_power_cuts(prepare):
    """All the things that the file `log` may turn out to hold. None if it is gone."""
    found = set()
    for seed in range(300):
        prepare(disk := Disk())
        disk.lose_power(Random(seed))
        found.add(disk.synced().get("log"))
    return found


def test_unsynced_pages_land_in_any_order_and_synced_ones_stay():
    def prepare(disk):
        disk.write("log", 0, b"a" * 40)
        disk.sync("log")
        disk.sync_names()
        disk.write("log", 40, b"b" * 56)

    found = after_power_cuts(prepare)
    assert all(data.startswith(b"a" * 40) for data in found)
    assert {b"a" * 40, b"a" * 40 + b"b" * 56, b"a" * 40 + bytes(24) + b"b" * 32} <= found


def test_a_synced_file_may_vanish_until_its_name_is_synced():
    def prepare(disk):
        disk.write("log", 0, b"a")
        disk.sync("log")

    assert after_power_cuts(prepare) == {None, b"a"}


def received(weather):
    """Which of the numbers up to 200 arrive, in the order they do."""

    class Inbox(list):
        def on_packet(self, packet):
            self.append(packet.data[0])

    network = Network(scheduler := Scheduler(seed=0))
    network.weather = weather
    network.attach(2, inbox := Inbox())
    for number in range(200):
        network.send(Packet(1, 2, "Number", bytes([number])))
    scheduler.run_for(1000)
    assert network.sent == {"Number": 200}
    return inbox


def test_a_link_is_faithful_in_fair_weather():
    assert received(Weather()) == list(range(200))


def test_bad_weather_loses_repeats_and_reorders():
    numbers = received(Weather(loss=0.1, duplicates=0.1, stragglers=0.1, straggle_ms_max=50))
    assert len(set(numbers)) < 200
    assert len(set(numbers)) < len(numbers)
    assert numbers != sorted(numbers)
