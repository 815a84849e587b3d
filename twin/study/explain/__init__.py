"""`twin explain`: what slowed a finished run, and what that cost."""
