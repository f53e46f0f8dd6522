"""A camera's worker process: it decodes, filters and encodes."""
