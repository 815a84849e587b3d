"""The network between the NICs: its wiring, its addresses, its links and the switch kernel."""
