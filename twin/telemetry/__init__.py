"""What a run leaves behind: its folder, its summary, its report and its live metrics."""
