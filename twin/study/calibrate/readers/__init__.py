"""Each kind of file that a calibration takes, from its text to `Evidence`."""
