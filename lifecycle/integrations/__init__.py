"""Hosts that embed us. An integration translates, and never decides."""
