"""The models under study: the interface, and each kind that `--model` can name."""
