"""Checking the error bar of exact information on generated studies."""
