"""Small, oddly sized models that between them hold every kind of Darknet layer."""

from tests.support.models import write_random_model
from yoloserve.engines.loaders.darknet.activations import ACTIVATIONS


def conv(filters, size=1, activation="leaky", more=""):
    return f"[convolutional] filters={filters} size={size} pad=1 activation={activation} {more} "


HEAD = conv(7, activation="linear") + "[yolo] classes=2 num=1 anchors=8,8 "

# Each has its input's width, height and channels, and then its layers.
MODELS = {
    "stages": (
        (44, 36, 3),
        conv(32, 3, "mish")
        + conv(64, 3, "mish", "stride=2")
        + conv(40, 1, "mish")
        + "[route] layers=-2 "
        + conv(24, 1, "mish")
        + conv(12, 1, "mish")
        + conv(24, 3, "mish")
        + "[shortcut] from=-3 "
        + conv(48, 1, "swish")
        + "[route] layers=-1,-7 "
        + conv(128)
        + conv(264, 3, more="stride=2")
        + conv(16, activation="linear")
        + "[maxpool] size=5 [route] layers=-2 [maxpool] size=9 [route] layers=-1,-3,-4 "
        + HEAD
        + "[route] layers=12 [upsample] [route] layers=-1,10,8 "
        + HEAD,
    ),
    # A stage of yolov4, wide enough for the Hopper kernel to take its shortcut and its route.
    "csp": (
        (22, 18, 3),
        conv(32, 3, "mish")
        + conv(64, 3, "mish", "stride=2")
        + conv(64, 1, "mish")
        + "[route] layers=-2 "
        + conv(64, 1, "mish")
        + conv(32, 1, "mish")
        + conv(64, 3, "mish")
        + "[shortcut] from=-3 "
        + conv(64, 1, "mish")
        + "[route] layers=-1,-7 "
        + conv(64, 1, "mish")
        + conv(128, 3)
        + HEAD,
    ),
    "windows": (
        (37, 23, 1),
        conv(12, 7, more="stride_x=2")
        + conv(12, 5, more="groups=12")
        + conv(18, 3, more="groups=3 dilation=2")
        + conv(36, 3, more="groups=18")
        + "[maxpool] size=2 stride=1 [local_avgpool] size=3 [dropout] "
        + conv(10, 3, more="stride=2 antialiasing=1")
        + "[convolutional] filters=9 size=2 activation=relu [maxpool] size=2 stride=2 "
        + HEAD,
    ),
    "moves": (
        (24, 16, 3),
        "[maxpool] size=2 stride=2 "
        + conv(20)
        + "[route] layers=-1 groups=2 group_id=1 "
        + "[route] layers=-1,0,1,1 [shortcut] from=2 activation=leaky "
        + conv(16)
        + "[route] layers=-1 groups=2 group_id=1 [shortcut] from=1 "
        + "[route] layers=-1,-2,-3 "
        + HEAD
        + "[route] layers=5 [reorg3d] stride=2 [route] layers=5 [reorg] stride=2 "
        + "[route] layers=5 [upsample] stride=-2 [route] layers=-1,-3,-5 "
        + HEAD
        + "[route] layers=5 [maxpool] maxpool_depth=1 out_channels=4 [upsample] stride=3 scale=2 "
        + HEAD
        + "[route] layers=-1,-3 "
        + HEAD,
    ),
    "gates": (
        (18, 14, 3),
        conv(11, 3)
        + conv(11, activation="logistic")
        + "[sam] from=-2 [avgpool] "
        + conv(11, activation="logistic")
        + "[scale_channels] from=2 "
        + conv(1, activation="logistic")
        + "[scale_channels] from=-2 scale_wh=1 "
        + "[shortcut] from=0,2 weights_type=per_channel weights_normalization=softmax "
        + "[shortcut] from=-1 "
        + conv(11, activation="linear")
        + "[shortcut] from=-1 [shortcut] from=0 weights_type=per_feature "
        + "weights_normalization=relu "
        + HEAD,
    ),
    "activations": (
        (10, 6, 3),
        conv(8, 3, "linear")
        + "[upsample] stride=1 scale=12 "
        + "".join("[route] layers=1 " + conv(8, activation=name) for name in ACTIVATIONS)
        + f"[route] layers={','.join(str(3 + 2 * n) for n in range(len(ACTIVATIONS)))} "
        + HEAD,
    ),
}


def write_zoo_model(folder, name):
    (width, height, channels), layers = MODELS[name]
    text = f"[net] width={width} height={height} channels={channels} {layers}"
    return write_random_model(folder, "\n".join(text.split()), name, weights=(-0.2, 0.2))
