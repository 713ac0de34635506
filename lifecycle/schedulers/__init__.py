"""Schedulers' states, codes and flags."""
