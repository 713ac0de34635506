"""What embedders test with."""
