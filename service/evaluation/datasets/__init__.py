"""Labelled pictures, as labelling tools and detectors save them.

pictures      which pictures are meant: a folder, a list, or a file that names one
label_files   a label file for each picture: yolo, voc, createml
exports       one file for all pictures: coco, cvat, label_studio, createml, roboflow, ultralytics,
              detectors; tables parses those that are CSV
class_lists   what the numbers in YOLO files stand for
classes       which of a model's classes a label's class is
dataset       all of it together
placing       a picture's objects in its pixels, once its size is known
"""

from .classes import COCO_SPELLINGS
from .dataset import Dataset, read_dataset
from .pictures import find_pictures

__all__ = ["COCO_SPELLINGS", "Dataset", "find_pictures", "read_dataset"]
