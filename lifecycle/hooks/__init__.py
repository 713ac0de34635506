"""Pairs each set-up on a compute node with its clean-up, for any scheduler's hooks.

The node's spool, and not the store, is the authority on what the node owes: no hook waits for the
store, and no command is ever taken from it.
"""
