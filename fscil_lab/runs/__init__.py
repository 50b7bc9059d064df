"""Runs: training into a folder, opening one again, and sweeping over many."""
