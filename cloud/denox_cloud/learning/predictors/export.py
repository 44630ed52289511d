"""Building ONNX graphs that every gateway's runtime can load."""

from collections.abc import Sequence

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from denox_shared.arrays import Floats
from denox_shared.model.graph import INPUT

# Pinned, because exporters stamp versions newer than the runtime reads.
IR_VERSION, OPSET, ML_OPSET = 8, 15, 3


class GraphBuilder:
    """Each method adds nodes and returns the name of their result."""

    def __init__(self, input_shape: Sequence[int]) -> None:
        self._input_shape = input_shape
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self.flat = self.node("Flatten", INPUT)

    def node(self, operator: str, *inputs: str, **attributes: int) -> str:
        name = f"node{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def constant(self, values: Floats) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def times(self, source: str, matrix: Floats) -> str:
        return self.node("MatMul", source, self.constant(matrix))

    def include(self, source: str, converted: ModelProto) -> str:
        """Feed `source` to a converter's graph of one input and one output."""
        graph, prefix = converted.graph, f"part{len(self._nodes)}_"
        for node in graph.node:
            node.name = ""
            node.input[:] = [source if name == graph.input[0].name else prefix + name for name in node.input]
            node.output[:] = [prefix + name for name in node.output]
        for constant in graph.initializer:
            constant.name = prefix + constant.name
        self._nodes += graph.node
        self._constants += graph.initializer
        return prefix + graph.output[0].name

    def finish(self, result: str) -> bytes:
        graph = helper.make_graph(
            self._nodes,
            "denox",
            [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["batch", *self._input_shape])],
            [helper.make_tensor_value_info(result, TensorProto.FLOAT, ["batch", None])],
            self._constants,
        )
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets).SerializeToString()
