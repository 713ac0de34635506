"""What can be learned from logs and policies."""
