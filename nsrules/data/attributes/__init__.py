"""Entities' attributes: gathering their cells from any source, telling their types, and writing them again."""
