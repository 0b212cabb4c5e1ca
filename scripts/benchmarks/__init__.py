"""Speed targets. Each module has `measurements()`, which yields one Measurement for each job."""
