"""NTP servers in the simulated world: what `kvstore.server.ntp` talks to in real life."""

from kvstore_cluster.clocks.ntp import NtpClient
from tests.cluster.clocks.packets import answer


class TimeServers:
    def __init__(self, sim, clocks, poll_ms):
        """Call it before the nodes start. `clocks` has each server's, by name."""
        self.clocks = clocks
        self.silent = set()
        self.queued_ms = 0  # How long a request waits on its way there.
        self._sim = sim
        self._poll_ms = poll_ms
        for server in sim:
            server.time_servers = self

    def follow(self, server, random):
        client = NtpClient(list(self.clocks), self._poll_ms, random)
        for name in self.clocks:
            server.process.after(0, lambda name=name: self._poll(server, client, name))
        return client

    def _poll(self, server, client, name):
        request = client.request(name, server.clock.monotonic_ms)

        def serve():
            packet = answer(request, self.clocks[name].wall_ms)
            self._carry(server, lambda: client.on_packet(name, packet, server.clock.monotonic_ms))

        if name not in self.silent:
            self._carry(server, serve, self.queued_ms)
        server.process.after(client.pause_ms(name), lambda: self._poll(server, client, name))

    def _carry(self, server, arrive, queued_ms=0):
        delay_ms = self._sim.random.random() * self._sim.network.weather.delay_ms_max
        server.process.after(queued_ms + delay_ms, arrive)
