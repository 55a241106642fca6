"""Which ops of a SavedModel could not run on a GPU, by the kernel definitions in TensorFlow's own build."""

import functools

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import kernels

LOOPS = ("While", "StatelessWhile")


def loop_nodes(folder, longest=False):
    """The nodes of every loop in an export, or of its longest, with those of the functions that it calls."""
    graph = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]
    functions = {function.signature.name: function for function in graph.graph_def.library.function}
    loops = [node for function in functions.values() for node in function.node_def if node.op in LOOPS]
    bodies = [list(called_by(loop, functions)) for loop in loops]
    return max(bodies, key=len) if longest else [node for body in bodies for node in body]


def called_by(node, functions):
    for attribute in node.attr.values():
        for called in (attribute.func, *attribute.list.func):
            for inner in functions[called.name].node_def if called.name else ():
                yield inner
                yield from called_by(inner, functions)


def gpu_kernel(node):
    """The definition of the kernel that would run `node` on a GPU with its types, or None."""
    return next((kernel for kernel in _gpu_kernels(node.op) if _takes_types(kernel, node)), None)


def without_gpu_kernel(nodes):
    """Names such as `Equal<string>`. An op on strings counts, since its GPU kernel would run on the host."""
    return {
        f"{node.op}<{','.join(dtype.name for dtype in _types(node))}>"
        for node in nodes
        if gpu_kernel(node) is None or tf.string in _types(node)
    }


@functools.cache
def _gpu_kernels(op):
    return [
        k for k in kernels.get_registered_kernels_for_op(op).kernel if k.device_type in ("GPU", "DEFAULT")
    ]


def _takes_types(kernel, node):
    defaults = {each.name: each.default_value for each in tf.Graph().op_def_for_type(node.op).attr}
    for constraint in kernel.constraint:
        given = node.attr[constraint.name] if constraint.name in node.attr else defaults[constraint.name]
        if not {*filter(None, [given.type]), *given.list.type} <= set(constraint.allowed_values.list.type):
            return False
    return True


def _types(node):
    return [tf.as_dtype(node.attr[name].type) for name in sorted(node.attr) if node.attr[name].type]
