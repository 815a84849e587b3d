"""Training jobs: from a model's shape and a parallel layout to each rank's tasks."""
