"""Hook points, the registry and the built-in hooks."""
