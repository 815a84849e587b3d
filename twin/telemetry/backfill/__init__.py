"""A finished run as Prometheus samples on the simulated clock, in a file or by remote write."""
