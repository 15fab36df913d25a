"""Where the parts of a graph go, in points, with y downwards.

Objects stand in columns, and the labels of relations in columns between them, so that a relation reads from left
to right. Related objects are at most one column apart. A line thus crosses only the gutter between two columns,
never a label, and no two labels overlap.
"""

import math
from bisect import insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from statistics import fmean

import networkx as nx

Point = tuple[float, float]
Size = tuple[float, float]

MAX_COLUMNS = 4  # of objects; a longer chain turns back
ROW_GAP = 7
GROUP_GAP = 20
PORT_GAP = 7  # between the lines that meet one side of an object
SWEEPS = 12


@dataclass
class Rect:
    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height

    @property
    def centre(self) -> Point:
        return self.left + self.width / 2, self.top + self.height / 2

    def shared_area(self, other: "Rect", *, margin: float = 0) -> float:
        width = min(self.right, other.right) - max(self.left, other.left) + margin
        height = min(self.bottom, other.bottom) - max(self.top, other.top) + margin
        return max(width, 0) * max(height, 0)


@dataclass
class Layout:
    """Items are numbered: the N objects, then the labels of the relations."""

    rects: dict[int, Rect]
    # By label and end (0 subject, 1 object): the label's side, both sides of the gutter, and the object's side.
    lines: dict[tuple[int, int], list[Point]]

    @property
    def size(self) -> Size:
        rects = self.rects.values()
        return max((rect.right for rect in rects), default=0), max((rect.bottom for rect in rects), default=0)

    def include(self, part: "Layout", x: float, y: float) -> None:
        self.rects |= {item: Rect(at.left + x, at.top + y, at.width, at.height) for item, at in part.rects.items()}
        self.lines |= {key: [(px + x, py + y) for px, py in line] for key, line in part.lines.items()}


def lay_out(objects: Sequence[Size], labels: Sequence[Size], pairs: Sequence[tuple[int, int]], height: float) -> Layout:
    """Place objects and the labels of the relations between `pairs`, in about `height` if the graph allows."""
    sizes, ends = [*objects, *labels], dict(enumerate(pairs, start=len(objects)))
    network = nx.MultiDiGraph(list(pairs))
    groups = [
        _lay_out_group(network.subgraph(members), {at: pair for at, pair in ends.items() if pair[0] in members}, sizes)
        for members in nx.weakly_connected_components(network)
    ]
    alone = [node for node in range(len(objects)) if node not in network]
    layout = _packed(groups, height)

    width = max(layout.size[0], 300)
    x, y, row_height = 0.0, layout.size[1] + GROUP_GAP * bool(groups), 0.0
    for node in alone:
        if x and x + sizes[node][0] > width:
            x, y, row_height = 0, y + row_height + ROW_GAP, 0
        layout.rects[node] = Rect(x, y, *sizes[node])
        x, row_height = x + sizes[node][0] + ROW_GAP, max(row_height, sizes[node][1])
    return layout


def _packed(groups: list[Layout], height: float) -> Layout:
    """The groups, widest first, each at the highest free place."""
    layout = Layout({}, {})
    sizes = [group.size for group in groups]
    area = sum((width + GROUP_GAP) * (tall + GROUP_GAP) for width, tall in sizes)
    room = min(area / height, 1.2 * math.sqrt(area))
    taken: list[Rect] = []
    for group, size in sorted(zip(groups, sizes, strict=True), key=lambda entry: -entry[1][0]):
        room = max(room, size[0])
        place = next(at for at in _free_places(size, taken) if at.right <= room)
        insort(taken, place, key=lambda rect: rect.left)
        layout.include(group, place.left, place.top)
    return layout


def _free_places(size: Size, taken: list[Rect]) -> Iterator[Rect]:
    """The leftmost free place at the top, then below each of `taken`, which is sorted from the left."""
    for top in sorted({0, *(rect.bottom + GROUP_GAP for rect in taken)}):
        place = Rect(0, top, *size)
        for rect in taken:
            if place.shared_area(rect, margin=GROUP_GAP - 1):
                place.left = rect.right + 1.5 * GROUP_GAP
        yield place


def _lay_out_group(network: nx.MultiDiGraph, ends: dict[int, tuple[int, int]], sizes: Sequence[Size]) -> Layout:
    column = {node: 2 * level for node, level in _levels(network).items()}
    column |= {label: min(column[subject], column[target]) + 1 for label, (subject, target) in ends.items()}
    links = nx.Graph((label, node) for label, pair in ends.items() for node in pair)
    columns = _ordered_columns(links, column)

    # The lines that meet each side of each item, as (the item at their other end, label, end).
    ports: dict[tuple[int, int], list[tuple[int, int, int]]] = {(item, side): [] for item in column for side in (-1, 1)}
    for label, pair in ends.items():
        for end, node in enumerate(pair):
            side = column[node] - column[label]
            ports[label, side].append((node, label, end))
            ports[node, -side].append((label, label, end))
    heights = {
        item: max(sizes[item][1], PORT_GAP * max(len(ports[item, -1]), len(ports[item, 1])) + 4) for item in column
    }
    middle = _middles(links, columns, heights)

    rects, bounds, x = {}, {}, 0.0
    for items in columns:
        width = max(sizes[item][0] for item in items)
        for item in items:
            left = x + (width - sizes[item][0]) / 2
            rects[item] = Rect(left, middle[item] - heights[item] / 2, sizes[item][0], heights[item])
            bounds[item] = {-1: x, 1: x + width}
        drop = max((abs(middle[item] - middle[other]) for item in items for other, *_ in ports[item, 1]), default=0)
        x += width + min(20 + 0.25 * drop, 90)

    lines: dict[tuple[int, int], list[Point]] = {(label, end): [] for label in ends for end in (0, 1)}
    for (item, side), meeting in ports.items():
        for place, (_, label, end) in enumerate(sorted(meeting, key=lambda port: middle[port[0]])):
            y = middle[item] + PORT_GAP * (place - (len(meeting) - 1) / 2)
            stub = [(rects[item].right if side > 0 else rects[item].left, y), (bounds[item][side], y)]
            lines[label, end] = stub + lines[label, end] if item == label else lines[label, end] + stub[::-1]
    return Layout(rects, lines)


def _levels(network: nx.MultiDiGraph) -> dict[int, int]:
    """Number the columns of a connected graph's objects, so that many relations lead one column to the right."""
    undirected = nx.Graph(network)
    distance = dict(nx.all_pairs_shortest_path_length(undirected))

    def merit(node: int, at: int, level: dict[int, int]) -> int:
        steps = [level[other] - at for _, other in network.out_edges(node) if other in level]
        steps += [at - level[other] for other, _ in network.in_edges(node) if other in level]
        return sum({1: 3, -1: 1, 0: 0}[step] for step in steps)

    def grown_from(root: int) -> dict[int, int]:
        level = {root: 0}
        for _, node in nx.bfs_edges(undirected, root):
            # No two objects are more columns than relations apart, so every later object still has a place.
            reach = {other: min(distance[node][other], MAX_COLUMNS - 1) for other in level}
            lowest = max(at - reach[other] for other, at in level.items())
            highest = min(at + reach[other] for other, at in level.items())
            level[node] = max(range(lowest, highest + 1), key=lambda at: merit(node, at, level))
        return level

    hubs = sorted(network, key=lambda node: (-network.degree(node), node))[:8]
    best = max(map(grown_from, hubs), key=lambda level: sum(merit(node, at, level) for node, at in level.items()))
    return {node: at - min(best.values()) for node, at in best.items()}


def _ordered_columns(links: nx.Graph, column: dict[int, int]) -> list[list[int]]:
    """Each column's items from the top, in the order with the fewest crossings that barycentre sweeps find."""
    walk = list(nx.dfs_preorder_nodes(links, min(column, key=column.__getitem__)))
    columns = [[item for item in walk if column[item] == index] for index in range(max(column.values()) + 1)]
    place = {item: (row + 0.5) / len(items) for items in columns for row, item in enumerate(items)}

    def crossings(order: list[list[int]]) -> int:
        row = {item: index for items in order for index, item in enumerate(items)}
        gutters = (
            [(row[item], row[other]) for item in left for other in links[item] if column[other] > column[item]]
            for left, _ in pairwise(order)
        )
        return sum((a - c) * (b - d) < 0 for lines in gutters for (a, b), (c, d) in combinations(lines, 2))

    def pull(item: int, side: int) -> float:
        others = [place[other] for other in links[item] if column[other] - column[item] == side]
        return fmean(others) if others else place[item]

    tried = [list(columns)]
    for sweep in range(SWEEPS):
        step = -1 if sweep % 2 else 1
        for index in range(len(columns))[::step]:
            columns[index] = sorted(columns[index], key=lambda item: (pull(item, -step), pull(item, step)))
            place |= {item: (row + 0.5) / len(columns[index]) for row, item in enumerate(columns[index])}
        tried.append(list(columns))
    return min(tried, key=crossings)


def _middles(links: nx.Graph, columns: list[list[int]], heights: dict[int, float]) -> dict[int, float]:
    """The y of each item's middle: as level with its neighbours as the order in its column allows."""
    middle = dict.fromkeys(heights, 0.0)
    for _ in range(3 * SWEEPS):
        for items in columns[::2] + columns[1::2]:
            wanted = [fmean(middle[other] for other in links[item]) for item in items]
            middle |= dict(zip(items, _spread(wanted, [heights[item] for item in items]), strict=True))
    top = min(middle[item] - heights[item] / 2 for item in middle)
    return {item: y - top for item, y in middle.items()}


def _spread(wanted: list[float], heights: list[float]) -> list[float]:
    """The middles nearest to `wanted` that keep their order and a gap, by pooling adjacent violators."""
    offsets = [0.0]
    for above, below in pairwise(heights):
        offsets.append(offsets[-1] + (above + below) / 2 + ROW_GAP)
    pools: list[list[float]] = []
    for y, offset in zip(wanted, offsets, strict=True):
        pools.append([y - offset])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    starts = [start for pool in pools for start in [fmean(pool)] * len(pool)]
    return [start + offset for start, offset in zip(starts, offsets, strict=True)]
