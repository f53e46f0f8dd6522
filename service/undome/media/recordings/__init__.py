"""Video files: fault-tolerant reading, and writing by transcoding or stream copy."""
