"""Keeps a wrapped module true to the user's: a graph for each state it is called in, and a word on what is lost."""
