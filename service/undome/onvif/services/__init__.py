"""The operations that a device implements, with one module per ONVIF service."""
