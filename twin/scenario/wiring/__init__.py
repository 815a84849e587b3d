"""From the files that describe a cluster to a fabric: their `formats/`, and what they lack."""
