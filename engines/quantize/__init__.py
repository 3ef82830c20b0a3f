"""From a model and some pictures to an INT8 model that agrees with it.

- layers finds the convolutions that can work in INT8, and the maps that they read.
- statistics runs the pictures, and counts each channel's values.
- ranges chooses from those counts what each channel's 8 bits cover.
- rewrite writes the INT8 network, in the form that `graph/int8.py` describes.
- guard compares its detections with the model's own, and keeps harmful layers in floating point.
- cache is the way in.

Each filter's weights have a scale of their own, as filters differ widely once batch norm is folded
in. TensorRT allows a map only one scale, so each channel's range is folded into the next layer's
weights, and a weak channel keeps its digits. A range is clipped to where the squared error is
least, or one rare value would coarsen the others. Biases take back the mean error of rounding,
which would add up from layer to layer. The first convolution and the heads stay in floating point:
pixels are not rounded again, and boxes and scores have ranges far apart.
"""
