"""What both directions share: the types, and the ops that mean the same on either side."""

from xdsl.dialects import arith, builtin, math
from xdsl.ir import Attribute, Operation, SSAValue

from xdsl_hlo.dialects import hlo

# A function's HLO type, where it had tuples or unsigned integers, which linalg does without.
SIGNATURE = "hlo.signature"

FLOAT_OPS: dict[type[hlo.Instruction], type[Operation]] = {
    hlo.AbsOp: math.AbsFOp,
    hlo.AcosOp: math.AcosOp,
    hlo.AcoshOp: math.AcoshOp,
    hlo.AddOp: arith.AddfOp,
    hlo.AsinOp: math.AsinOp,
    hlo.AsinhOp: math.AsinhOp,
    hlo.Atan2Op: math.Atan2Op,
    hlo.AtanhOp: math.AtanhOp,
    hlo.CbrtOp: math.CbrtOp,
    hlo.CeilOp: math.CeilOp,
    hlo.CosineOp: math.CosOp,
    hlo.CoshOp: math.CoshOp,
    hlo.DivideOp: arith.DivfOp,
    hlo.ErfOp: math.ErfOp,
    hlo.ExponentialMinusOneOp: math.ExpM1Op,
    hlo.ExponentialOp: math.ExpOp,
    hlo.FloorOp: math.FloorOp,
    hlo.LogOp: math.LogOp,
    hlo.LogPlusOneOp: math.Log1pOp,
    hlo.MaximumOp: arith.MaximumfOp,
    hlo.MinimumOp: arith.MinimumfOp,
    hlo.MultiplyOp: arith.MulfOp,
    hlo.NegateOp: arith.NegfOp,
    hlo.PowerOp: math.PowFOp,
    hlo.RoundNearestAfzOp: math.RoundOp,
    hlo.RoundNearestEvenOp: math.RoundEvenOp,
    hlo.RsqrtOp: math.RsqrtOp,
    hlo.SineOp: math.SinOp,
    hlo.SinhOp: math.SinhOp,
    hlo.SqrtOp: math.SqrtOp,
    hlo.SubtractOp: arith.SubfOp,
    hlo.TanOp: math.TanOp,
    hlo.TanhOp: math.TanhOp,
}

# The op for signed integers, then the one for unsigned. HLO also defines some results that these leave open.
INTEGER_OPS: dict[type[hlo.Instruction], tuple[type[Operation], type[Operation]]] = {
    hlo.AddOp: (arith.AddiOp, arith.AddiOp),
    hlo.AndOp: (arith.AndIOp, arith.AndIOp),
    hlo.CountLeadingZerosOp: (math.CountLeadingZerosOp, math.CountLeadingZerosOp),
    hlo.DivideOp: (arith.DivSIOp, arith.DivUIOp),
    hlo.MaximumOp: (arith.MaxSIOp, arith.MaxUIOp),
    hlo.MinimumOp: (arith.MinSIOp, arith.MinUIOp),
    hlo.MultiplyOp: (arith.MuliOp, arith.MuliOp),
    hlo.OrOp: (arith.OrIOp, arith.OrIOp),
    hlo.PopcntOp: (math.CtPopOp, math.CtPopOp),
    hlo.RemainderOp: (arith.RemSIOp, arith.RemUIOp),
    hlo.ShiftLeftOp: (arith.ShLIOp, arith.ShLIOp),
    hlo.ShiftRightArithmeticOp: (arith.ShRSIOp, arith.ShRSIOp),
    hlo.ShiftRightLogicalOp: (arith.ShRUIOp, arith.ShRUIOp),
    hlo.SubtractOp: (arith.SubiOp, arith.SubiOp),
    hlo.XorOp: (arith.XOrIOp, arith.XOrIOp),
}


def signless(element: hlo.Element) -> hlo.Element:
    """In arith the op says whether an integer has a sign, and the type does not."""
    return hlo.ELEMENTS[f"s{element.bits}"] if element.kind == "unsigned" else element


def scalar_type(element: hlo.Element) -> Attribute:
    if element.kind in ("complex", "token"):
        raise hlo.HloError(f"arith has no type for {element}")
    return signless(element).type


def tensor_type(shape: hlo.Shape) -> builtin.TensorType[Attribute]:
    return builtin.TensorType(scalar_type(shape.element), shape.dims)


def array_shape(type: Attribute) -> hlo.Shape:
    """The shape that stands for a tensor or a scalar. An index is an s64."""
    dims: tuple[int, ...] = ()
    element = type
    if isinstance(type, builtin.TensorType):
        dims, element = type.get_shape(), type.element_type
    if any(size < 0 for size in dims):
        raise hlo.HloError(f"{type} has a dynamic dimension; only static shapes are supported")
    try:
        tensor = builtin.TensorType(builtin.i64 if isinstance(element, builtin.IndexType) else element, dims)
        return hlo.shape_of(tensor).leaves[0]
    except hlo.HloError:
        raise hlo.HloError(f"HLO has no type for {type}") from None


def captured(op: Operation) -> list[SSAValue]:
    """The values from outside that an op's regions read."""
    inner = [other for region in op.regions for other in region.walk()]
    return list(dict.fromkeys(x for other in inner for x in other.operands if not op.is_ancestor(x.owner)))
