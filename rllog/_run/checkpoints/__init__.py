"""What `save_model` writes and `load_model` restores."""
