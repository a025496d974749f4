"""The `tree_lstm` metric."""
