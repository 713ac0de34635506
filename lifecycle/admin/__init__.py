"""Moving and checking logs."""
