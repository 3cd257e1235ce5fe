"""What an exporter is, and the one way from its conversion to a verified file or task folder."""
