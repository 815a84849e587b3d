"""The functions that `twin` exports and its commands call, one to a file."""
