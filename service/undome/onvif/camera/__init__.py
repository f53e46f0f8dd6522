"""The ONVIF client for the real camera."""
