"""`capture=guarded`: TorchDynamo captures and guards the model, ORT runs what it can of each graph, PyTorch the rest.

A *subgraph* is a part of one of Dynamo's graphs that ORT runs as a graph of its own. In the order of the work:
`guarded` takes each graph from the compiler, `ops` lists its operators, `rules` and `partition` divide those into
subgraphs, `subgraph` runs one, `subgraph_check` compares it with PyTorch, and `bisection` finds the operator at fault.
"""
