"""Galaxy's files. What runs inside Galaxy is in ``lifecycle.integrations.galaxy``."""
