"""Compiling and evaluating modules that communicate."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from xdsl.ir import Operation

from xdsl_hlo.analysis.grid import Grid
from xdsl_hlo.analysis.memory import Memory
from xdsl_hlo.analysis.module_group import ModuleGroup
from xdsl_hlo.analysis.target import host
from xdsl_hlo.compiler import compiling
from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator import interpreter
from xdsl_hlo.loading import Program, parse, private_module
from xdsl_hlo.passes.groups.routes import assign_routes
from xdsl_hlo.passes.groups.rows import exchange_rows, group_sizes
from xdsl_hlo.passes.groups.shard_map import ExpandShardMap, boundaries
from xdsl_hlo.passes.pipelines import CpuPipeline
from xdsl_hlo.runtime.executable import Executable
from xdsl_hlo.runtime.link import Callbacks, Link, run_members
from xdsl_hlo.runtime.transport import ThreadWorld, World

Programs: TypeAlias = Program | Sequence[Program]
Limit: TypeAlias = int | str | None


def is_group(program: Operation) -> bool:
    """Whether some IR has to run as a group."""
    modules = hlo.hlo_modules(program)
    if len(modules) != 1:
        return bool(modules)
    has_group_op = any(isinstance(op, hlo.GroupInstruction) for op in modules[0].walk())
    return has_group_op or Grid.of(modules).size > 1 or bool(boundaries(modules[0]))


def world_of(mpi: Any) -> World:
    """Threads for False, all the ranks of MPI for True, or else those of a communicator."""
    if mpi is False:
        return ThreadWorld()
    from xdsl_hlo.runtime.mpi import MpiWorld

    return MpiWorld(None if mpi is True else mpi)


def _private_modules(programs: Programs) -> list[hlo.HloModuleOp]:
    modules: list[hlo.HloModuleOp] = []
    for program in programs if isinstance(programs, list | tuple) else [programs]:
        if isinstance(program, str | bytes):
            modules += hlo.hlo_modules(parse(program))
        elif isinstance(program, Operation):
            modules += map(private_module, hlo.hlo_modules(program))
        else:
            raise hlo.HloError(f"expected text or a module, not {type(program).__name__}")
    return modules


class Group:
    """Call it with one list of arguments for each member. It gives a list with each member's result.

    Under MPI a process needs only its own member's arguments, and the others' results are None.
    `members` are those in this process. `is_global` marks a `shard_map` program, for `run_global`.
    """

    def __init__(self, programs: Programs, world: World):
        self._modules = _private_modules(programs)
        self.is_global = any(map(boundaries, self._modules))
        for module in self._modules:
            hlo.refuse_opaque(module)
            ExpandShardMap().run(module)
            hlo.update_schedule(module)
        metadata = ModuleGroup(self._modules)
        self.grid, self._routes = metadata.grid, assign_routes(metadata)
        self.size = self.grid.size
        self.world, self.members = world, world.members(self.size)
        self._runners: dict[int, Callable[..., Any]] = {}
        self._lock = threading.Lock()

    def _index(self, member: int) -> int:
        return member % len(self._modules)

    def parameters(self, member: int) -> tuple[hlo.AnyShape, ...]:
        """The shapes of a member's arguments."""
        return tuple(op.any_shape for op in self._modules[self._index(member)].entry.parameters)

    def __call__(
        self,
        *arguments: Sequence[Any] | None,
        to_host: Callable[[int, int, Any], object] | None = None,
        from_host: Callable[[int, int], Any] | None = None,
        infeed: Mapping[int, Iterable[Any]] | None = None,
        outfeed: Callable[[int, Any], object] | None = None,
    ) -> list[Any]:
        """Host transfers call `to_host(member, id, value)` and `from_host(member, id)`.

        `infeed` has the values for each member that reads some, and `outfeed` takes (member, value).
        """

        # Arguments are checked inside the run, where one member's failure reaches all the others.
        def work(link: Link) -> Any:
            if len(arguments) != self.size:
                raise hlo.HloError(
                    f"the group takes {self.size} lists of arguments, but got {len(arguments)}"
                )
            if not isinstance(own := arguments[link.member], list | tuple):
                raise hlo.HloError(f"its arguments must be a list, not {type(own).__name__}")
            values, sink = (infeed or {}).get(link.member, ()), outfeed and partial(outfeed, link.member)
            return self._runners[link.member](*own, infeed=values, outfeed=sink, peers=link)

        callbacks = Callbacks(to_host, from_host)
        with self._lock:
            links = [
                Link(
                    transport,
                    self._modules[self._index(transport.member)].id,
                    self.grid,
                    self._routes,
                    callbacks,
                )
                for transport in self.world.transports(self.size)
            ]
            results = dict(zip(self.members, run_members(links, work)))
        return [results.get(member) for member in range(self.size)]

    def run_global(self, *arguments: Any, **callbacks: Any) -> Any:
        """Give every member the same whole arrays, and return the result of this process's first member."""
        return self(*[arguments] * self.size, **callbacks)[self.members[0]]


class EvaluatedGroup(Group):
    """A group whose members run on NumPy, one instruction at a time."""

    def __init__(self, programs: Programs, custom_calls: Mapping[str, Any] | None = None):
        super().__init__(programs, ThreadWorld())
        for member in self.members:
            module = self._modules[self._index(member)]
            self._runners[member] = partial(interpreter.evaluate, module, custom_calls=custom_calls)


class GroupExecutable(Group):
    """A compiled group. `executables` and `memory` have an entry for each member in this process."""

    def __init__(
        self,
        programs: Programs,
        world: World,
        memory_limit: Limit | Sequence[Limit],
        threads: int | None,
        custom_calls: Mapping[str, Any] | None,
    ):
        super().__init__(programs, world)
        count = len(self._modules)
        limits: Any = memory_limit if isinstance(memory_limit, list | tuple) else [memory_limit] * count
        if len(limits) != count:
            raise hlo.HloError(f"give one memory limit, or one for each of the {count} modules")
        threads = self.world.share_of(host().threads, self.size) if threads is None else threads
        compiled: dict[object, Executable] = {}
        self.executables: dict[int, Executable] = {}
        for member in self.members:
            index = self._index(member)
            sizes = group_sizes(self._modules[index], self._routes, member)
            if (key := (index, *sizes.values())) not in compiled:
                module = self._modules[index].clone()
                exchange_rows(module, sizes)
                CpuPipeline(limits[index], threads).run(module)
                compiled[key] = Executable(module, custom_calls)
            self._runners[member] = self.executables[member] = compiled[key]
        self.memory: dict[int, Memory] = {member: exe.memory for member, exe in self.executables.items()}


def compile_group(
    programs: Programs,
    memory_limit: Limit | Sequence[Limit] = None,
    threads: int | None = None,
    custom_calls: Mapping[str, Any] | None = None,
    mpi: Any = False,
) -> GroupExecutable:
    """Verify and compile modules that communicate: a list of texts or modules, or one that holds them all.

    `memory_limit` holds for each member, or is a list with a limit for each module. `threads` is for
    each member too, and defaults to a share of the CPUs. Members run on threads, unless `mpi` is True
    or a communicator of mpi4py. Then each rank is one member, and all ranks make the same calls.
    """
    world = world_of(mpi)
    with compiling(), world.agreement():
        return GroupExecutable(programs, world, memory_limit, threads, custom_calls)


class GlobalExecutable:
    """A `shard_map` program with the interface of one executable, for `jit`. `memory` is a member's."""

    def __init__(
        self,
        program: Program,
        memory_limit: Limit = None,
        threads: int | None = None,
        custom_calls: Mapping[str, Any] | None = None,
        mpi: Any = False,
        target: str = "cpu",
        **others: Any,
    ):
        if target != "cpu" or others:
            raise hlo.HloError(f"a shard_map runs as a group, which cannot have {others or f'{target=}'}")
        self.group = compile_group(program, memory_limit, threads, custom_calls, mpi)
        self.memory = self.group.memory[self.group.members[0]]

    def __call__(self, *arguments: Any, donate: Collection[int] = ()) -> Any:
        """All the members read the arguments, so none can be overwritten."""
        return self.group.run_global(*arguments)


def evaluate_group(
    programs: Programs,
    *arguments: Sequence[Any],
    custom_calls: Mapping[str, Any] | None = None,
    **callbacks: Any,
) -> list[Any]:
    """Run a group with NumPy. Arguments, callbacks and results are those of a compiled group."""
    return EvaluatedGroup(programs, custom_calls)(*arguments, **callbacks)
