"""Pulsar, with its staging retries taken from the journal. docs/systems/pulsar.md is the manual."""
