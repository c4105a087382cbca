"""Cheaper ways to the same loss and gradients, for a subgraph of a guarded module on the CPU.

`needs` works back from a subgraph's outputs to the tokens that each operator must be run on, with the rules of
`operators`. `rows` names such sets of tokens and finds them in a batch. `packed` traces the subgraph on those tokens
alone, and `nodes` puts the calls that this takes into ORT's graph.
"""
