"""From JPEG bytes to final boxes without leaving the GPU."""
