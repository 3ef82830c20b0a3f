"""Repeats the tracking measurements of docs/performance.md, and draws the manual's picture."""
