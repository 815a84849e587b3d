"""Which next failure would kill the job, or cost it most, on the cluster as it is today."""
