"""The `hlo` dialect, under one name: `from xdsl_hlo.dialects import hlo`."""

from xdsl.ir import Attribute, Dialect, Operation

from xdsl_hlo.dialects.attributes import *
from xdsl_hlo.dialects.builder import *
from xdsl_hlo.dialects.communication import *
from xdsl_hlo.dialects.control import *
from xdsl_hlo.dialects.effects import *
from xdsl_hlo.dialects.elementwise import *
from xdsl_hlo.dialects.errors import *
from xdsl_hlo.dialects.indexed import *
from xdsl_hlo.dialects.instruction import *
from xdsl_hlo.dialects.linear import *
from xdsl_hlo.dialects.module import *
from xdsl_hlo.dialects.movement import *
from xdsl_hlo.dialects.opaque import *
from xdsl_hlo.dialects.reductions import *
from xdsl_hlo.dialects.schedule import *
from xdsl_hlo.dialects.shapes import *
from xdsl_hlo.dialects.values import *

_DEFINITIONS = [value for value in list(vars().values()) if isinstance(value, type) and "name" in vars(value)]
_OURS = [value for value in _DEFINITIONS if value.__module__.startswith(__name__.rpartition(".")[0])]

HLO = Dialect(
    "hlo",
    [value for value in _OURS if issubclass(value, Operation)],
    [value for value in _OURS if issubclass(value, Attribute)],
)

# The instructions, by their names in HLO text.
OPCODES: dict[str, type[Instruction]] = {op.opcode(): op for op in _OURS if issubclass(op, Instruction)}
