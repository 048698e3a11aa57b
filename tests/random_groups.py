"""Seeded random groups of modules, as HLO text. Some of them deadlock."""

import random

SHAPE, FLIGHT = "s32[6,12]", "(s32[6,12], u32[], token[])"
STATE = f"(s32[], {SHAPE})"
# Neither commutative nor associative, so that the order of a reduction shows.
COMBINER = """
mix {
  a = s32[] parameter(0)
  b = s32[] parameter(1)
  ROOT r = s32[] subtract(s32[] add(a, a), b)
}"""


class Block:
    """One module's instructions at one level, as steps that wait for the values that they read."""

    def __init__(self):
        self.steps, self.values = {}, ["x"]

    def add(self, name, text, *needs):
        self.steps[name] = (f"  {name} = {text}", set(needs) - {"x"})

    def lines(self, rng):
        """In a random order that is valid within this module, but ignores the others."""
        left, lines = dict(self.steps), ["  t = token[] after-all()"]
        while left:
            name = rng.choice([name for name, (_, needs) in left.items() if needs.isdisjoint(left)])
            lines.append(left.pop(name)[0])
        total = "x"
        for number, value in enumerate(self.values):
            lines.append(f"  sum{number} = {SHAPE} add({SHAPE} add({total}, {total}), {value})")
            total = f"sum{number}"
        return "\n".join([*lines, f"  result = {SHAPE} negate({total})"])


class RandomGroup:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.size, self.last_id = self.rng.choice([2, 2, 3]), 0
        self.callees = [[COMBINER] for _ in range(self.size)]
        bodies = self.level(range(self.size), depth=0)
        self.texts = [
            f"HloModule m{m}\n{''.join(self.callees[m])}\n"
            f"ENTRY main {{\n  x = {SHAPE} parameter(0)\n{bodies[m]}\n}}\n"
            for m in range(self.size)
        ]

    def level(self, members, depth):
        rng, blocks = self.rng, {m: Block() for m in members}
        kinds = [self.channel, self.channel, self.collective] + [self.nested] * (depth < 2)
        for _ in range(rng.randint(1, 5 - 2 * depth)):
            self.last_id += 1
            chosen = sorted(rng.sample(list(members), rng.randint(2, len(members))))
            rng.choice(kinds)({m: blocks[m] for m in chosen}, self.last_id, depth)
        if rng.random() < 0.25:  # a wait that may close a cycle
            block = rng.choice(list(blocks.values()))
            early = next(iter(block.steps), None)
            if early and len(block.values) > 2 and early not in self.ancestors(block, block.values[-1]):
                text, needs = block.steps[early]
                block.steps[early] = f"{text}, control-predecessors={{{block.values[-1]}}}", needs
                needs.add(block.values[-1])
        return {m: block.lines(rng) for m, block in blocks.items()}

    def ancestors(self, block, name):
        return {name}.union(*(self.ancestors(block, need) for need in block.steps[name][1]))

    def channel(self, blocks, id, depth):
        sender, receiver = self.rng.sample(list(blocks.values()), 2)
        x = self.rng.choice(sender.values)
        sender.add(f"s{id}", f"{FLIGHT} send({x}, t), channel_id={id}", x)
        sender.add(f"sd{id}", f"token[] send-done(s{id}), channel_id={id}", f"s{id}")
        receiver.add(f"r{id}", f"{FLIGHT} recv(t), channel_id={id}")
        receiver.add(f"rd{id}", f"({SHAPE}, token[]) recv-done(r{id}), channel_id={id}", f"r{id}")
        receiver.add(f"v{id}", f"{SHAPE} get-tuple-element(rd{id}), index=0", f"rd{id}")
        receiver.values.append(f"v{id}")

    def collective(self, blocks, id, depth):
        kind, dim, members = self.rng.randrange(4), self.rng.randrange(2), list(blocks)
        along = f"channel_id={id}, dimensions={{{dim}}}"
        part = "s32[{},{}]".format(*(n // len(members) if d == dim else n for d, n in enumerate((6, 12))))
        pairs = ",".join(f"{{{a},{b}}}" for a, b in zip(members, members[1:]))  # noqa: RUF007
        for block in blocks.values():
            x = self.rng.choice(block.values)
            if kind == 3:
                block.add(f"p{id}", f"{part} reduce-scatter({x}), {along}, to_apply=mix", x)
                x = f"p{id}"
            text = [
                f"all-reduce({x}), channel_id={id}, to_apply=mix",
                f"all-to-all({x}), {along}",
                f"collective-permute({x}), channel_id={id}, source_target_pairs={{{pairs}}}",
                f"all-gather({x}), {along}",
            ][kind]
            block.add(f"v{id}", f"{SHAPE} {text}", x)
            block.values.append(f"v{id}")

    def nested(self, blocks, id, depth):
        kind, trips = self.rng.choice(["while", "while", "call", "conditional"]), self.rng.randint(0, 3)
        for m, body in self.level(list(blocks), depth + 1).items():
            block, x = blocks[m], self.rng.choice(blocks[m].values)
            if kind == "while":
                self.callees[m].append(loop(id, trips, body))
                start = f"{STATE} tuple(s32[] constant(0), {x})"
                block.add(f"w{id}", f"{STATE} while({start}), condition=test{id}, body=f{id}", x)
                block.add(f"v{id}", f"{SHAPE} get-tuple-element(w{id}), index=1", f"w{id}")
            else:
                self.callees[m].append(f"\nf{id} {{\n  x = {SHAPE} parameter(0)\n{body}\n}}")
                self.callees[m].append(f"\ng{id} {{ x = {SHAPE} parameter(0) }}")
                branches = f"branch_computations={{f{id}, g{id}}}"
                choice = f"conditional(s32[] constant({trips // 3}), {x}, {x}), {branches}"
                block.add(
                    f"v{id}", f"{SHAPE} " + (f"call({x}), to_apply=f{id}" if kind == "call" else choice), x
                )
            block.values.append(f"v{id}")


def loop(id, trips, body):
    return f"""
test{id} {{
  state = {STATE} parameter(0)
  i = s32[] get-tuple-element(state), index=0
  ROOT again = pred[] compare(i, s32[] constant({trips})), direction=LT
}}
f{id} {{
  state = {STATE} parameter(0)
  i = s32[] get-tuple-element(state), index=0
  x = {SHAPE} get-tuple-element(state), index=1
{body}
  ROOT next = {STATE} tuple(s32[] add(i, s32[] constant(1)), result)
}}"""
