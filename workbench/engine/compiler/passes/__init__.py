"""Functions from a graph to a graph that gives the same loss and gradients.

`flatten` makes the graph that the others take, and `codegen` makes a module of the last one. `unused_tokens` follows
`needs`, which works back from the outputs with `token_rules`; `token_sets` finds those tokens in each batch.
"""
