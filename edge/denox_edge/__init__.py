"""The gateway: the control core and the agent that connects it to a plant."""
