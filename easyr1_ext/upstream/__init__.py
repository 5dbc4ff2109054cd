"""The adapter for upstream verl."""
