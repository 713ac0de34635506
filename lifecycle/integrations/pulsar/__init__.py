"""Pulsar, with its staging retries taken from the journal. docs/pulsar.md is the manual."""
