"""Atomic writes, output paths and file permissions."""
