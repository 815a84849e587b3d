"""What the studies of many runs share: the runner, their folder, intervals and pages."""
