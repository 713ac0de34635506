"""The processes that stay with attempts, whatever becomes of the handler that started them.

A handler starts one launcher, which forks a supervisor for each attempt: a fork costs a fiftieth
of a new Python. The launcher loads this folder as a package of its own. So the folder imports
nothing else of lifecycle, which keeps a supervisor small and lets it survive an upgrade.
"""
