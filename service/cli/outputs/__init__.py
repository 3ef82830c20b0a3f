"""What `detect` prints and saves. Each output takes the files one at a time, and keeps none."""
