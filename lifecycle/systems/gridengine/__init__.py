"""Grid Engine: its accounting, and a runner."""
