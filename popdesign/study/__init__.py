"""Immutable, validated study values and their files."""
