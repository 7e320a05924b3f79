"""Links to the parts of convserve_client that need no server."""
