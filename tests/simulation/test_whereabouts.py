"""The addresses that a node dials, once `--peers` has changed those in the membership."""

from kvstore.server.peers.whereabouts import Whereabouts
from tests.simulation.story import cluster

MOVED = {1: "one:9", 2: "two:9", 3: "three:9"}


def test_a_node_that_joins_keeps_to_the_addresses_that_it_was_told():
    _, _, _, three = cluster()
    joiner = Whereabouts(three.member, {3: MOVED[3]}, {})
    assert joiner.known()[1] == "sim:1"
    joiner.on_joined(MOVED)
    assert joiner.known() == MOVED


def test_a_node_with_no_flag_for_a_peer_takes_its_word():
    sim, one, two, three = cluster()
    with_flags = Whereabouts(one.member, MOVED | {2: "tunnel:9"}, {})
    Whereabouts(two.member, MOVED, {})
    without = Whereabouts(three.member, {3: "0.0.0.0:9"}, {})
    sim.run_for(100)
    assert without.known() == MOVED | {3: "sim:3"}
    assert with_flags.known()[2] == "tunnel:9"
