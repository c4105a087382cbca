"""Runs Python code, such as a custom autograd Function, inside ORT's graph.

Upstream fault: ORT's runner for its `PythonOp` node is a C++ extension that no longer compiles. So a call is exported
as a PythonOp, which ORT knows how to differentiate (`custom_functions`), and the finished graph's PythonOp and
PythonOpGrad nodes are then replaced by ATen nodes (`python_ops`) that call back into Python (`call_kernels`).
"""
