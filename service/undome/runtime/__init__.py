"""The child processes, and the service that supervises them."""
