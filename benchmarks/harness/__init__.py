"""What the suites use to start servers, send load, check replies and report the results."""
