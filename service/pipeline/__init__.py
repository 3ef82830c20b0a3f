"""One model's way from an image to its detections."""
