"""The compact network, and what all networks share."""
