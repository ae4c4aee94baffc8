"""Stored runs: how they are written, found and put in order, and what stands after them."""
