"""The adapter for EasyR1, which has no extension points: each module here is a row of the patch table."""
