"""Holding out facts, and writing a folder of splits."""
