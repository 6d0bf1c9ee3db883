"""Results as other tools take them: COCO, YOLO and drawn copies."""
