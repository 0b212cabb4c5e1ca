"""Many candidates under many scenarios, streamed to a file."""
