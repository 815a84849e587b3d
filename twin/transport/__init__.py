"""The NIC kernel: packets and a time go in, packets and completions come out."""
