"""From a model and some pictures to an INT8 model that agrees with it.

- layers finds the convolutions that can work in INT8, and the maps that they read.
- statistics runs the pictures, and counts each channel's values.
- ranges chooses from those counts what each channel's 8 bits cover.
- rewrite writes the INT8 network, in the form that `graph/int8.py` describes.
- guard compares its detections with the model's own, and keeps harmful layers in floating point.
- cache is the way in.
"""
