"""Who is in radio range of whom, for the elections in which not everyone can talk to everyone."""

from bench.lab.world import World

Graph = dict[int, list[int]]

_RANGE = 4


def scatter(world: World) -> Graph:
    """Each node hears one or two of the few before it. So nodes 1 to k are connected, for any k."""
    graph: Graph = {node: [] for node in world.ids}
    for node in world.ids[1:]:
        near = range(max(1, node - _RANGE), node)
        for other in sorted(set(world.random.choices(near, k=2))):
            graph[node].append(other)
            graph[other].append(node)
    return graph


def within_reach(world: World, graph: Graph, start: int) -> Graph:
    """The part of the graph that `start` can still get to."""
    links = {a: [b for b in graph[a] if world.reaches(a, b)] for a in graph}
    return {node: links[node] for node in hops(links, start)}


def hops(graph: Graph, start: int) -> dict[int, int]:
    distances, queue = {start: 0}, [start]
    for node in queue:
        for other in graph[node]:
            if other not in distances:
                distances[other] = distances[node] + 1
                queue.append(other)
    return distances


def edges(graph: Graph) -> int:
    return sum(map(len, graph.values())) // 2
