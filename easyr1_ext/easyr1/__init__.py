"""The integration with EasyR1, which has no extension points: each module wraps one symbol in the patch table."""
