"""Annotation files of boxes: COCO (which may hold captions too), Pascal VOC and YOLO."""
