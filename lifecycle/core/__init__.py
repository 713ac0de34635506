"""The pure part: no clock, I/O, randomness or global state."""
