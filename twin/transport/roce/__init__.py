"""The reliable connection of RoCEv2 and InfiniBand: a QP keeps to one port, and expects order."""
