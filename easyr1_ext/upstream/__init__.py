"""The integration with upstream verl: `register.py` uses verl's registries, and the patch table does the rest."""
