"""The shipped recipes, installed as `hyrea_plugins.recipes`."""
