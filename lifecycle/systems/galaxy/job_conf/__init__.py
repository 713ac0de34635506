"""Galaxy's job configuration, read as a policy."""
