"""One member's part in one run of a group: its messages, and when to give up waiting for them."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import numpy as np

from xdsl_hlo.analysis.grid import Grid
from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.arguments import checked_leaves, unflatten
from xdsl_hlo.passes.groups.routes import Routes
from xdsl_hlo.runtime.transport import End, Status, Transport
from xdsl_hlo.runtime.workspace import Array

# How often a member looks at the others' statuses. It is no timeout: a slow peer is never an error.
CHECK_SECONDS = 0.01
SHOWN_REPORTS = 8


class Callbacks(NamedTuple):
    """The host's side of host transfers. They run on the member's own thread."""

    to_host: Callable[[int, int, Any], object] | None = None  # takes member, id and value
    from_host: Callable[[int, int], Any] | None = None  # takes member and id, and gives the value


class _Stop(hlo.HloError):
    def __init__(self, report: str, is_cause: bool):
        super().__init__(report)
        self.is_cause = is_cause


class _Message(NamedTuple):
    end: End
    number: int
    handle: Any


class Link:
    """What both compiled code and the evaluator talk through. All arrays are C-contiguous."""

    def __init__(self, transport: Transport, name: str, grid: Grid, routes: Routes, callbacks: Callbacks):
        self.transport, self.member = transport, transport.member
        self.replica, self.partition = divmod(self.member, grid.partitions)
        self.is_interrupted = False
        # Its traceback also keeps the buffers alive for a message that is still on its way.
        self.error: BaseException | None = None
        self._name, self._routes, self._callbacks = f"member {self.member} (@{name})", routes, callbacks
        self._posted: Counter[End] = Counter()
        self._started: dict[int, list[_Message]] = {}
        self._next_check = time.monotonic() + CHECK_SECONDS
        self._thread: int | None = None
        self._where = "a loop"

    # Collectives

    def group(self, op: hlo.Collective) -> Sequence[int]:
        return self._routes[op.channel].groups[self.member][0]

    def gather(self, op: hlo.Collective, array: Array, rows: Sequence[Array]) -> None:
        self._exchange(op, [array] * len(rows), rows)

    def _exchange(self, op: hlo.Collective, pieces: Sequence[Array], rows: Sequence[Array]) -> None:
        group = self.group(op)
        self._meet(op, dict(zip(group, pieces)), dict(zip(group, rows)))

    def permute(self, op: hlo.Collective, array: Array, result: Array) -> None:
        pairs = self._routes[op.channel].groups.get(self.member, [])
        sources = {source: result for source, target in pairs if target == self.member}
        if not sources:
            _bytes(result)[:] = 0
        self._meet(op, {target: array for source, target in pairs if source == self.member}, sources)

    def _meet(self, op: hlo.Collective, sent: dict[int, Array], received: dict[int, Array]) -> None:
        route = self._routes[op.channel]
        if self.member in sent:
            received.pop(self.member)[...] = sent.pop(self.member)
        messages = [self._post(End(peer, route.tag, False), array) for peer, array in received.items()]
        messages += [self._post(End(peer, route.tag, True), array) for peer, array in sent.items()]
        self._wait(messages, route.name)

    # Channels and host transfers

    def start(self, op: hlo.Transfer, leaves: Sequence[Array]) -> None:
        if op.is_host_transfer.data:
            return self._host_transfer(op, leaves)
        route, is_send = self._routes[op.channel], isinstance(op, hlo.SendOp)
        ((source, target),) = route.groups[self.member]
        end = End(target if is_send else source, route.tag, is_send)
        self._started[op.channel] = [self._post(end, leaf) for leaf in leaves or [np.empty(0)]]

    def finish(self, op: hlo.Transfer) -> None:
        if not op.is_host_transfer.data:
            self._wait(self._started.pop(op.channel), f"{op.opcode()} %{op.id} on channel {op.channel}")

    def _host_transfer(self, op: hlo.Transfer, leaves: Sequence[Array]) -> None:
        what, (to_host, from_host) = f"{op.opcode()} %{op.id} on host channel {op.channel}", self._callbacks
        if isinstance(op, hlo.SendOp):
            if to_host is None:
                raise hlo.HloError(f"{what} needs a to_host function")
            to_host(self.member, op.channel, unflatten(op.data_shape, [leaf.copy() for leaf in leaves]))
        elif from_host is None:
            raise hlo.HloError(f"{what} needs a from_host function")
        else:
            for leaf, given in zip(
                leaves, checked_leaves(op.data_shape, from_host(self.member, op.channel), what)
            ):
                leaf[...] = given

    # Compiled code

    def serve(self, op: hlo.GroupInstruction, operands: list[Array], results: list[Array]) -> None:
        """Run an op straight on the buffers of compiled code, whose collectives exchange whole rows."""
        match op:
            case hlo.ReplicaIdOp() | hlo.PartitionIdOp():
                results[0][...] = self.replica if isinstance(op, hlo.ReplicaIdOp) else self.partition
            case hlo.AllGatherOp():
                self.gather(op, operands[0], np.split(results[0], len(results[0])))
            case hlo.AllToAllOp():
                self._exchange(op, *(np.split(x, len(x)) for x in (operands[0], results[0])))
            case hlo.CollectivePermuteOp():
                for operand, result in zip(operands, results):
                    self.permute(op, operand, result)
            # A start's result is alive until its done, and its operand is not. So messages use the result.
            case hlo.SendOp() | hlo.RecvOp():
                for operand, result in zip(operands[:-1], results):
                    result[...] = operand
                self.start(op, results[:-2])
            case hlo.SendDoneOp() | hlo.RecvDoneOp():
                self.finish(op)
                for operand, result in zip(operands, results[:-1]):
                    result[...] = operand

    # Waiting

    def _post(self, end: End, array: Array) -> _Message:
        self._posted[end] += 1
        return _Message(end, self._posted[end], self.transport.post(end, _bytes(array)))

    def _wait(self, messages: list[_Message], what: str) -> None:
        handles = [message.handle for message in messages]
        self._where = what
        self.check()
        self._where = f"a loop after {what}"
        if self.transport.complete(handles, CHECK_SECONDS):
            return
        self.transport.publish(Status(dict(self._posted), [(m.end, m.number) for m in messages], what))
        while not self.transport.complete(handles, CHECK_SECONDS):
            statuses = self._checked_statuses(what)
            if (peer := _hopeless(statuses).get(self.member)) is not None:
                state = (
                    "has finished" if statuses[peer].awaited is None else f"waits at {statuses[peer].report}"
                )
                raise _Stop(
                    f"is stuck at {what}, since member {peer} {state}; do their trip counts differ?", True
                )

    def check(self) -> None:
        """Raise an error if the group has to stop. The pool's workers come by here too, and do nothing."""
        if time.monotonic() >= self._next_check and threading.get_ident() == self._thread:
            self._checked_statuses(self._where)

    def _checked_statuses(self, what: str) -> dict[int, Status]:
        self._next_check = time.monotonic() + CHECK_SECONDS
        if self.is_interrupted:
            raise _Stop(f"was interrupted at {what}", True)
        statuses = self.transport.statuses()
        if any(status.awaited is None and status.report for status in statuses.values()):
            raise _Stop(f"stopped at {what}", False)
        return statuses

    def run(self, work: Callable[["Link"], Any]) -> Any:
        """Do the member's work, and tell the others how that ended."""
        self._thread, result, report, is_cause = threading.get_ident(), None, "", True
        try:
            result = work(self)
        except _Stop as stop:
            self.error, report, is_cause = stop, f"{self._name} {stop}", stop.is_cause
        except BaseException as error:
            cause = str(error) if isinstance(error, hlo.HloError) else repr(error)
            self.error, report = error, f"{self._name} failed: {cause}"
        self.transport.close(Status(dict(self._posted), None, report, is_cause))
        return result


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8) if array.nbytes else np.empty(0, np.uint8)


def _hopeless(statuses: Mapping[int, Status]) -> dict[int, int]:
    """The members that can never go on, each with a peer that it waits for.

    Each waits for a message that its peer had not posted when the peer itself ended or began such a
    wait. None of them can be the first to go on, so the statuses need be neither fresh nor simultaneous.
    """
    stuck = set(statuses)

    def blockers(member: int) -> Iterable[int]:
        for (peer, tag, is_send), number in statuses[member].awaited or ():
            if peer in stuck and statuses[peer].posted.get(End(member, tag, not is_send), 0) < number:
                yield peer

    while True:
        found = {member: peer for member in stuck for peer in blockers(member)}
        if not (free := {member for member in stuck - found.keys() if statuses[member].awaited is not None}):
            return found
        stuck -= free


def run_members(links: Sequence[Link], work: Callable[[Link], Any]) -> list[Any]:
    """Run this process's members, each on a thread. The caller's thread stays free to take Ctrl-C."""
    outcomes: dict[Link, futures.Future[Any]] = {link: futures.Future() for link in links}

    def run(link: Link) -> None:
        if outcomes[link].set_running_or_notify_cancel():
            try:
                outcomes[link].set_result(link.run(work))
            except BaseException as error:  # of the transport itself
                outcomes[link].set_exception(error)

    try:
        for link in links:
            threading.Thread(target=run, args=[link], name=f"member {link.member}", daemon=True).start()
        while futures.wait(outcomes.values(), 0.1).not_done:
            pass
    except BaseException as interruption:
        for link in links:
            link.is_interrupted = True
            if outcomes[link].cancel():  # it never began, which the others have to hear too
                link.run(_never_begin)
        futures.wait([outcome for outcome in outcomes.values() if not outcome.cancelled()])
        interruption.add_note(_report(links[0]))
        raise
    results = [outcome.result() for outcome in outcomes.values()]
    if report := _report(links[0]):
        causes = (link.error for link in links if link.error and not isinstance(link.error, _Stop))
        raise hlo.HloError(report) from next(causes, None)
    return results


def _never_begin(_: Link) -> None:
    raise _Stop("was interrupted before it began", True)


def _report(link: Link) -> str:
    statuses = sorted(link.transport.statuses().items(), key=lambda item: (not item[1].is_cause, item[0]))
    lines = [status.report for _, status in statuses if status.report]
    if len(lines) > SHOWN_REPORTS:
        lines[SHOWN_REPORTS:] = [f"and {len(lines) - SHOWN_REPORTS} more members"]
    return "\n".join(lines)
