"""Checksums, the fit record and its verification."""
