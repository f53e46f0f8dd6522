"""Serves each camera as an ONVIF device that proxies the real camera."""
