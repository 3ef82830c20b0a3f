"""Repeats the measurements of docs/video.md, and draws its picture."""
