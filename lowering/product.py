"""The loops of a fusion around a dot, and the elements of the dot's operands inside them."""

from collections.abc import Mapping

from xdsl_hlo.analysis.kernels import loop_shape
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.expression import Graph, Node, Product
from xdsl_hlo.lowering.index import Index, Position, Variable
from xdsl_hlo.lowering.space import Probe, Space, writes_at


class ProductSpace:
    """`space` runs over the fusion's outputs (group False), and over the dot's sums (group True)."""

    def __init__(self, fusion: hlo.FusionOp, dot: hlo.DotOp):
        self.dot, self.outputs = dot, fusion.outputs()
        self.dims = loop_shape(self.outputs[0]).dims
        summed = [dot.inputs[0].shape.dims[d] for d in dot.contracting(0)]
        self.space = Space.over([*self.dims, *summed], [False] * len(self.dims) + [True] * len(summed))
        self.addresses = self.space.simplify(self._probe).addresses
        self.product = self._product(Graph(), self.space.position).position

    def _product(self, graph: Graph, position: Position) -> Product:
        writes_at(graph, self.outputs, self.dims, position[: len(self.dims)])
        products = [node for node in graph.nodes if isinstance(node, Product)]
        self.dot.require(len(products) == 1, "its fusion must read it at exactly one position")
        return products[0]

    def _operand_position(self, side: int, product: Position, terms: Position) -> Position:
        sources = zip(self.dot.axes(), (*product, *terms))
        found = {dim: index for axis, index in sources if (dim := axis.operands[side]) is not None}
        return tuple(found[dim] for dim in range(len(found)))

    def _operand(self, graph: Graph, side: int, bound: Mapping[Variable, Index]) -> Node:
        product = tuple(index.substitute(bound) for index in self.product)
        terms = tuple(index.substitute(bound) for index in self.space.position[len(self.dims) :])
        return graph.read(self.dot.inputs[side], self._operand_position(side, product, terms))

    def _probe(self, position: Position) -> Probe:
        graph, rank = Graph(), len(self.dims)
        product = self._product(graph, position)
        for side in (0, 1):
            graph.read(self.dot.inputs[side], self._operand_position(side, product.position, position[rank:]))
        writes = writes_at(graph, self.outputs, self.dims, position[:rank])
        # Loops may merge across the dot's dimensions, so long as the operands' addresses allow it.
        return Probe(
            [node for node in graph.nodes if node is not product], [write.address for write in writes]
        )
