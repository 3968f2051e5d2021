"""What scripts/generate_bindings.py is made of."""
