"""Runs the ops that have channels: a rank's rings, trees and all-to-alls, on bounded FIFOs."""
