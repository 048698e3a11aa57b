"""Clean-ups that keep a program's meaning."""

# Each pass, and where its class is.
PASSES: dict[str, str] = {
    "hlo-inline": "passes.simplify.inline:Inline",
    "hlo-unfuse": "passes.simplify.inline:Unfuse",
    "hlo-dce": "passes.simplify.dce:Dce",
    "hlo-cse": "passes.simplify.cse:Cse",
    "hlo-simplify": "passes.simplify.pipeline:Simplify",
    "hlo-algebraic-simplifier": "passes.simplify.algebraic:AlgebraicSimplifier",
    "hlo-constant-folding": "passes.simplify.folding:ConstantFolding",
    "hlo-tuple-simplifier": "passes.simplify.tuples:TupleSimplifier",
    "hlo-transpose-folding": "passes.simplify.contractions:TransposeFolding",
    "hlo-reshape-mover": "passes.simplify.reshape_mover:ReshapeMover",
    "hlo-while-simplifier": "passes.simplify.while_loops:WhileSimplifier",
    "hlo-hoist-invariants": "passes.simplify.hoist:HoistInvariants",
    "hlo-unroll": "passes.simplify.unroll:Unroll",
    "hlo-layout-assignment": "passes.simplify.layout:LayoutAssignment",
    "hlo-note-trip-counts": "passes.simplify.trip_counts:NoteTripCounts",
    "hlo-reduce-precision-insertion": "passes.simplify.reduce_precision:ReducePrecisionInsertion",
}
