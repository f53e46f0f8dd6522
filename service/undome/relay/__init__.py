"""A camera's relay process: it reads the camera and publishes every stream."""
