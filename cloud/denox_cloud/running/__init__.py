"""Running the cloud: its home folder, its broker, its gateways' credentials and its supervisor."""
