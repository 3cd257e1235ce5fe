"""Reading a Lambda layer's function from its bytecode, without running it."""
