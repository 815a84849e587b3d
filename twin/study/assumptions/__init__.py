"""What the studies share to move assumed constants, and to find those that an answer turns on."""
