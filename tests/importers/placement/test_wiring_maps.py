"""Wiring files as maps, and the names that stay after an import."""
