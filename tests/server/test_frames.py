import pytest

from kvstore.server.peers import frames
from kvstore.server.peers.frames import BadFrame, Greeting, Unpacker

BODIES = [b"one", b"", b"x" * 50, b"last"]
STREAM = b"".join(map(frames.pack, BODIES))


def test_frames_come_out_whole_however_the_stream_is_cut():
    for size in range(1, len(STREAM) + 1):
        feed = Unpacker().feed
        pieces = [STREAM[at : at + size] for at in range(0, len(STREAM), size)]
        assert [body for piece in pieces for body in feed(piece)] == BODIES


def test_no_flipped_bit_gets_through():
    frame = frames.pack(b"payload")
    for bit in range(8 * len(frame)):
        damaged = (int.from_bytes(frame) ^ 1 << bit).to_bytes(len(frame))
        try:
            assert Unpacker().feed(damaged) == []  # Its length grew, so it waits for the rest.
        except BadFrame:
            continue


def test_a_huge_frame_is_refused_before_it_is_buffered():
    with pytest.raises(BadFrame):
        Unpacker().feed(frames.HEADER.pack(frames.FRAME_BYTES_MAX + 1, 0))


def test_a_greeting_tells_nodes_from_clients_and_other_releases():
    greeting = Greeting(frames.STATE, 2**53 - 1, 0)
    data = greeting.pack()
    assert Greeting.unpack(data) == greeting
    with pytest.raises(BadFrame, match="--listen"):
        Greeting.unpack(b"GET /v1/status HTTP/1.1\r\nHost: localhost\r\n")
    with pytest.raises(BadFrame, match="protocol 65535"):
        Greeting.unpack(data[:7] + b"\xff\xff" + data[9:])
