"""Other interpreters: installing them, finding them and running workers in them."""
