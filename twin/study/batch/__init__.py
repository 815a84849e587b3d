"""What the studies of many runs share: the runner, their folder, the estimator and pages."""
