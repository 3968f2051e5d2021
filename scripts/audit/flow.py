"""Control flow: which instruction can follow which, and the main loop."""

from collections.abc import Callable, Iterable

from .instructions import Instruction, Unit


def successors(code: list[Instruction]) -> list[list[int]]:
    index: dict[int | None, int] = {instruction.address: i for i, instruction in enumerate(code)}
    return [
        ([index[instruction.target]] if instruction.target in index else [])
        + ([i + 1] if instruction.falls_through and i + 1 < len(code) else [])
        for i, instruction in enumerate(code)
    ]


def reach(edges: list[list[int]], starts: Iterable[int], passes: Callable[[int], bool]) -> set[int]:
    """Whatever can be reached from `starts`, going on only from instructions that `passes` accepts."""
    seen, pending = set(starts), list(starts)
    while pending:
        if passes(i := pending.pop()):
            fresh = set(edges[i]) - seen
            seen |= fresh
            pending += fresh
    return seen


def loops(code: list[Instruction]) -> list[list[int]]:
    """Each loop's instructions in an order in which they can run, which need not be that of their addresses."""
    forward = successors(code)
    backward: list[list[int]] = [[] for _ in code]
    latches: dict[int, list[int]] = {}
    finished: dict[int, int] = {}
    path, entered = [(0, iter(forward[0]))], {0}
    while path:
        i, edges = path[-1]
        j = next(edges, None)
        if j is None:
            finished[path.pop()[0]] = len(finished)
            continue
        backward[j].append(i)
        if j not in entered:
            entered.add(j)
            path.append((j, iter(forward[j])))
        elif j not in finished:
            latches.setdefault(j, []).append(i)
    bodies = [reach(backward, [head, *ends], head.__ne__) for head, ends in latches.items()]

    # An inner loop stays in one piece, at the place of its head.
    nests = sorted(((len(body), head, body) for head, body in zip(latches, bodies, strict=True)), reverse=True)

    def place(i: int) -> list[int]:
        return [-finished[head] for _, head, body in nests if i in body] + [-finished[i]]

    return [sorted(body, key=place) for body in bodies]


def main_loop_indices(code: list[Instruction]) -> list[int]:
    """Of the innermost loops with matrix instructions, the one with most; without any, likewise for loaded bytes."""
    candidates = loops(code)
    for weight in ([i.unit is Unit.MATRIX for i in code], [i.lane_bytes * i.loads for i in code]):
        busy = [loop for loop in candidates if any(weight[i] for i in loop)]
        inner = [loop for loop in busy if not any(set(other) < set(loop) for other in busy)]
        if inner:
            return max((sum(weight[i] for i in loop), loop) for loop in inner)[1]
    return []


def main_loop(code: list[Instruction]) -> list[Instruction]:
    return [code[i] for i in main_loop_indices(code)]


def usual_path(code: list[Instruction], loop: list[int]) -> list[int]:
    """The shortest way round a loop that misses no load or matrix instruction, and passes over no idle lanes' work."""
    edges, place = successors(code), {i: n for n, i in enumerate(loop)}
    inner = {i for other in loops(code) if set(other) < set(loop) for i in other}
    best: dict[int, tuple[int, int, int]] = {}  # from each instruction on: work, minus the length, the next one
    for i in reversed(loop):
        onward = [j for j in edges[i] if j in best and place[j] > place[i]]
        if code[i].name in ("s_cbranch_execz", "s_cbranch_execnz") and onward:
            onward = [min(onward, key=place.__getitem__)]
        ways = [(*best[j][:2], j) for j in onward] + [(0, 0, -1)] * (loop[0] in edges[i])
        if not ways and i in inner:  # the end of an inner loop, from which its exit is reached by way of its head
            ways = [(*best[j][:2], j) for j in loop[place[i] :] if j in best and j not in inner][:1]
        if ways:
            work, length, following = max(ways)
            best[i] = (work + (code[i].loads or code[i].unit is Unit.MATRIX), length - 1, following)
    path = [loop[0]]
    while (following := best[path[-1]][2]) >= 0:
        path.append(following)
    return path
