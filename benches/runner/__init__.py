"""`./dev bench`: runs ackgate and its peers in turn, and writes a table and a chart."""
