"""The inputs that every command feeds to a model: the user's own, or made-up ones."""
