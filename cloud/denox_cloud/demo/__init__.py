"""The whole product on a simulated plant, on one machine."""
