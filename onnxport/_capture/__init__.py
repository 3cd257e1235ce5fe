"""From what a script did with its model to a request to export that model."""
