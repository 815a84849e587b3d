"""One reader for each format of wiring file. `kinds.py` lists them."""
