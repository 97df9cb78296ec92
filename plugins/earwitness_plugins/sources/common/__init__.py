"""What the network sources share."""
