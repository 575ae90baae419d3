"""The user's own conditions against the plain one, item by item: who changed their answer, to what, and where."""
