"""The commands that work on a model of any method, with one module per command.

Three modules are helpers: `candidates` searches for the facts that `complete` lists, `new_facts_file` writes them, and
`verdicts` classifies facts for `score` and `evaluate`.
"""
