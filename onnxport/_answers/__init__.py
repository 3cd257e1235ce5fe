"""What a model's outputs mean: classes, detections and masks."""
