"""`models add`: fetching a network, and fitting its back end and calibration."""
