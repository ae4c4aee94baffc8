"""Judges output that somebody sent, with the parsers, rules and limits of a live run.

`files` finds the files, `reading` accounts for each one's lines, `nodes` says whose they are, `node` judges one node's,
and `saving` writes the results.
"""
